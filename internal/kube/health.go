package kube

import (
	"sync"
	"time"
)

// health follows which of a Client's watches are broken.
type health struct {
	mu     sync.Mutex
	broken map[*watchState]time.Time
}

// Staleness says for how long the longest-broken watch has been without the
// API. It is zero while all work. A watch that is forbidden does not count.
func (c *Client) Staleness() time.Duration {
	c.health.mu.Lock()
	defer c.health.mu.Unlock()
	var longest time.Duration
	for _, since := range c.health.broken {
		longest = max(longest, time.Since(since))
	}
	return longest
}

// mark records whether a watch is broken, and reports whether that changed the
// state of the Client as a whole.
func (h *health) mark(w *watchState, broken bool) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	before := len(h.broken) > 0
	if _, known := h.broken[w]; broken && !known {
		if h.broken == nil {
			h.broken = map[*watchState]time.Time{}
		}
		h.broken[w] = time.Now()
	} else if !broken {
		delete(h.broken, w)
	}
	return before != (len(h.broken) > 0)
}
