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

	"github.com/portico-proxy/portico/internal/poll"
)

// forbiddenPause is how often a missing permission is looked for again.
const forbiddenPause = 10 * time.Second

// result is how a watch's latest request ended.
type result uint8

const (
	working result = iota
	failing
	forbidden
)

// health holds those of a Client's watches that do not work and are not Optional.
type health struct {
	mu           sync.Mutex
	failingSince map[*watchState]time.Time
	forbidden    map[*watchState]bool
}

// Staleness says for how long the longest-failing watch has been without the
// API. It is zero while all work. Optional and forbidden watches do not count.
func (c *Client) Staleness() time.Duration {
	c.health.mu.Lock()
	defer c.health.mu.Unlock()
	var longest time.Duration
	for _, since := range c.health.failingSince {
		longest = max(longest, time.Since(since))
	}
	return longest
}

// Current reports whether no watch is failing or forbidden, Optional ones aside.
func (c *Client) Current() bool {
	c.health.mu.Lock()
	defer c.health.mu.Unlock()
	return len(c.health.failingSince)+len(c.health.forbidden) == 0
}

// record stores a watch's latest result. It reports whether the Client has
// thereby lost the API or regained it.
func (h *health) record(w *watchState, latest result) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.failingSince == nil {
		h.failingSince, h.forbidden = map[*watchState]time.Time{}, map[*watchState]bool{}
	}
	before := len(h.failingSince) > 0
	if latest != failing {
		delete(h.failingSince, w)
	} else if _, known := h.failingSince[w]; !known {
		h.failingSince[w] = time.Now()
	}
	if delete(h.forbidden, w); latest == forbidden {
		h.forbidden[w] = true
	}
	return before != (len(h.failingSince) > 0)
}

// watchState turns the results of one watch's requests into health and logs.
type watchState struct {
	client      *Client
	log         *zap.Logger
	optional    bool
	onForbidden func(error)

	previous       result
	denialReported bool // onForbidden has been called since the watch last worked
	listed         bool // a list has come since the last try to open a watch
}

// answerTimeout is how long the API may take to open a watch and count as working.
const answerTimeout = 4 * time.Second

var (
	errNoAnswer = errors.New("the API server does not answer")
	// errOutage makes the reflector list again, where it would resume. The API may
	// come back from a backup, with lower revisions than it had. It then takes a
	// watch from the old revision without an error, and sends it no events.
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
	err = s.client.markDenial(ctx, func() (err error) { events, err = request(); return })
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

// observe takes the result of a request. After a 403 from RBAC it also pauses.
func (s *watchState) observe(ctx context.Context, err error) {
	if ctx.Err() != nil {
		return
	}
	switch {
	case err == nil:
		s.record(working, nil)
		s.denialReported = false
	case errors.Is(err, ErrForbidden):
		s.record(forbidden, err)
		if !s.denialReported && s.onForbidden != nil {
			s.onForbidden(err)
		}
		s.denialReported = true
		poll.Sleep(ctx, forbiddenPause)
	default:
		s.record(failing, err)
	}
}

func (s *watchState) record(latest result, err error) {
	switch {
	case !s.optional:
		if changed := s.client.health.record(s, latest); changed && latest == failing {
			s.log.Warn("cannot reach the API server; keeping what is known and trying again", zap.Error(err))
		} else if changed {
			s.log.Info("reached the API server")
		}
	case latest == failing && s.previous != failing:
		s.log.Warn("an optional watch fails; keeping what is known and trying again", zap.Error(err))
	case latest == working && s.previous == failing:
		s.log.Info("an optional watch works again")
	}
	s.previous = latest
}
