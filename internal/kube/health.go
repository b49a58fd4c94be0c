package kube

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"time"

	"go.uber.org/zap"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/watch"
)

// forbiddenPause is how often a missing permission is looked for again.
const forbiddenPause = 10 * time.Second

// condition is how one watch fares.
type condition uint8

const (
	working condition = iota
	broken
	forbidden
)

// health follows which of a Client's watches do not work.
type health struct {
	mu        sync.Mutex
	broken    map[*watchState]time.Time
	forbidden map[*watchState]bool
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

// Current reports whether no watch is broken or forbidden.
func (c *Client) Current() bool {
	c.health.mu.Lock()
	defer c.health.mu.Unlock()
	return len(c.health.broken)+len(c.health.forbidden) == 0
}

// mark records how a watch fares. It reports whether the Client has thereby lost
// the API or regained it.
func (h *health) mark(w *watchState, now condition) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.broken == nil {
		h.broken, h.forbidden = map[*watchState]time.Time{}, map[*watchState]bool{}
	}
	before := len(h.broken) > 0
	if now != broken {
		delete(h.broken, w)
	} else if _, known := h.broken[w]; !known {
		h.broken[w] = time.Now()
	}
	if delete(h.forbidden, w); now == forbidden {
		h.forbidden[w] = true
	}
	return before != (len(h.broken) > 0)
}

// watchState turns the results of one watch's requests into health and logs.
type watchState struct {
	client    *Client
	log       *zap.Logger
	forbidden func(error)
	told      bool // forbidden has been called since the watch last worked
	listed    bool // a list has come since the last try to open a watch
}

// answerTimeout is how long the API may take to open a watch and count as working.
const answerTimeout = 4 * time.Second

var (
	errNoAnswer = errors.New("the API server does not answer")
	// errOutage makes the reflector list again, where it would resume. The API may
	// come back from a backup, with lower revisions than it had. It then takes a
	// watch from the old revision without complaint, and tells it nothing.
	errOutage = errors.New("a watch is not resumed across an outage")
)

// open starts a watch. client-go hides timeouts: it tries again for a minute or
// two, and then returns an empty watch and no error.
func (s *watchState) open(ctx context.Context, request func() (watch.Interface, error)) (events watch.Interface, err error) {
	var late sync.WaitGroup
	late.Add(1)
	timer := time.AfterFunc(answerTimeout, func() {
		defer late.Done()
		s.observe(ctx, errNoAnswer)
	})
	err = s.client.confirm(ctx, func() (err error) { events, err = request(); return })
	resumed := !s.listed
	if s.listed = false; !timer.Stop() {
		if late.Wait(); err == nil && resumed {
			events.Stop()
			return nil, errOutage
		}
	}
	if err == nil && reflect.TypeOf(events) == reflect.TypeOf(watch.NewEmptyWatch()) {
		err = errNoAnswer
	}
	if s.observe(ctx, err); utilnet.IsConnectionRefused(err) {
		return nil, errOutage
	}
	return events, err
}

func (s *watchState) observe(ctx context.Context, err error) {
	if ctx.Err() != nil {
		return
	}
	now := working
	if errors.Is(err, ErrForbidden) {
		now = forbidden
	} else if err != nil {
		now = broken
	}
	switch changed := s.client.health.mark(s, now); {
	case changed && now == broken:
		s.log.Warn("cannot reach the API server; keeping what is known and trying again", zap.Error(err))
	case changed:
		s.log.Info("reached the API server")
	}
	if now != forbidden {
		s.told = s.told && now == broken
		return
	}
	if !s.told && s.forbidden != nil {
		s.forbidden(err)
	}
	s.told = true
	select {
	case <-ctx.Done():
	case <-time.After(forbiddenPause):
	}
}
