package manifest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/portico-proxy/portico/internal/model"
)

// timing is how long Follow waits for what. docs/reference/files.md states the results.
type timing struct {
	tick  time.Duration // between checks for events; the scan comes one tick after that
	poll  time.Duration // between scans of all files, for the changes that raise no event
	quiet time.Duration // without changes, before a removal is applied; it waits ten times that at most
}

// Follow applies what the paths hold, or returns why it cannot. Then it applies
// each change until ctx ends, and returns nil. A file that turns unreadable keeps
// its last good state. Follow logs such errors, and new warnings, itself.
func Follow(ctx context.Context, paths []string, log *zap.Logger, apply func(Set)) error {
	return follow(ctx, paths, log, apply, timing{tick: 50 * time.Millisecond, poll: 2 * time.Second, quiet: time.Second})
}

func follow(ctx context.Context, paths []string, log *zap.Logger, apply func(Set), t timing) error {
	if slices.Contains(paths, stdinPath) {
		return errors.New("standard input cannot be followed: name a file or folder")
	}
	w, err := newWatcher()
	if err != nil {
		return fmt.Errorf("watching files: %w", err)
	}
	defer w.close()
	f := follower{log: log, apply: apply, scanner: newScanner(paths, t, w)}
	var nextStep time.Time
	for hadEvents := false; ctx.Err() == nil; time.Sleep(t.tick) {
		if hadEvents || time.Now().After(nextStep) {
			f.scan(hadEvents)
			logNew(&f.logged.unwatched, f.unwatched, log.Warn, "cannot watch a folder; scanning it every "+t.poll.String(), "error")
			if f.started {
				nextStep = time.Now().Add(f.applyChanges() - t.tick)
			} else if err := f.start(); err != nil {
				return err
			}
		}
		f.touched, hadEvents = w.changes()
	}
	return nil
}

// follower decides when to apply what its scanner has read.
type follower struct {
	scanner
	log   *zap.Logger
	apply func(Set)

	started bool
	faults  map[model.Name][]string // of the last Set that was applied
	// logged has what has been logged and is still true.
	logged struct{ errors, warnings, unwatched []string }
}

// start applies the first Set, once every file has been read: there is no earlier state to keep.
func (f *follower) start() error {
	f.nextList = time.Now() // scan again, for what changed before the folders were watched
	err := errors.Join(f.errors()...)
	if err == nil && len(f.catalog.files) == len(f.found.entries) {
		f.started = true
		f.publish(f.catalog.set(f.found.warnings))
	}
	return err
}

// applyChanges applies what has been read, if it is ready, and says when to scan again.
func (f *follower) applyChanges() (wait time.Duration) {
	logNew(&f.logged.errors, f.errors(), f.log.Error, "cannot read a manifest; keeping its last good state", "error")
	wait = time.Until(f.nextList)
	if p := &f.pending; p.inLatestScan {
		p.first, p.last, p.inLatestScan = cmp.Or(p.first, time.Now()), time.Now(), false
	}
	if len(f.writing) > 0 {
		wait, f.pending.last = 2*f.timing.tick, time.Now()
	}
	if f.pending.first.IsZero() {
		return wait
	}
	// An editor that saves by renaming, a writer between two appends and an object
	// on its way to another file all look like a removal for a moment.
	set := f.catalog.set(f.found.warnings)
	hold := min(f.timing.quiet-time.Since(f.pending.last), 10*f.timing.quiet-time.Since(f.pending.first))
	if hold > 0 && (f.pending.shortened || f.removesAny(set)) {
		return min(hold, wait)
	}
	f.publish(set)
	return wait
}

func (f *follower) publish(set Set) {
	logNew(&f.logged.warnings, set.Warnings, f.log.Warn, "in a manifest", "warning")
	f.faults, f.pending = set.Faults, pendingChanges{}
	f.catalog.commit()
	f.apply(set)
}

// logNew logs each of current that is not in logged, and replaces that sorted list.
func logNew[T any](logged *[]string, current []T, log func(string, ...zap.Field), message, key string) {
	texts := make([]string, len(current))
	for i, item := range current {
		texts[i] = fmt.Sprint(item)
		if _, found := slices.BinarySearch(*logged, texts[i]); !found {
			log(message, zap.String(key, texts[i]))
		}
	}
	slices.Sort(texts)
	*logged = texts
}

// removesAny reports whether next takes away a valid object, or has one more invalid Service.
func (f *follower) removesAny(next Set) bool {
	for name := range next.Faults {
		if f.faults[name] == nil {
			return true
		}
	}
	return f.catalog.losesAny()
}
