package manifest

import (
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
	f := follower{paths: paths, log: log, apply: apply, timing: t, watcher: w, catalog: newCatalog(), unread: map[string]error{}}
	var nextStep time.Time
	for hadEvents := false; ctx.Err() == nil; time.Sleep(t.tick) {
		if hadEvents || time.Now().After(nextStep) {
			wait, err := f.step(hadEvents)
			if err != nil {
				return err
			}
			nextStep = time.Now().Add(wait - t.tick)
		}
		f.touched, hadEvents = w.changes()
	}
	return nil
}

type follower struct {
	paths   []string
	log     *zap.Logger
	apply   func(Set)
	timing  timing
	watcher *watcher

	found    *listing
	nextList time.Time
	touched  map[string]bool       // by the events before this step
	states   map[string]*fileState // by path
	unread   map[string]error      // why a file's latest content is not used, by path
	catalog  *catalog              // each file's last good state
	// faults are those of the last Set that was applied, and nil until the first.
	faults map[model.Name][]string

	// Of the changes that have been read and not yet applied:
	changed                 bool      // one was read in this step
	firstChange, lastChange time.Time // firstChange is zero if there are none
	shortened               bool      // one made a file shorter in place

	// What has been logged and is still true.
	errors, warnings, unwatched []string
}

// step reads what has changed, applies what is ready, and says when to look again.
func (f *follower) step(hadEvents bool) (wait time.Duration, err error) {
	f.changed = false
	if due := f.faults == nil || time.Until(f.nextList) < f.timing.tick; due || !f.readEdited(hadEvents) {
		f.found, f.nextList = list(f.paths), time.Now().Add(f.timing.poll)
		logNew(&f.unwatched, f.watcher.watch(f.found.folders), f.log.Warn, "cannot watch a folder; scanning it every "+f.timing.poll.String(), "error")
		f.readAll()
	}
	writing, errs := f.problems()
	now := time.Now()
	if wait = f.nextList.Sub(now); writing {
		wait = 2 * f.timing.tick
	}
	if f.faults == nil { // there is no earlier state to keep, so every file must be read
		if len(f.catalog.files) == len(f.found.entries) && len(errs) == 0 {
			f.publish(f.catalog.set(f.found.warnings))
		}
		f.nextList = now // scan again, for what changed before the folders were watched
		return 0, errors.Join(errs...)
	}
	logNew(&f.errors, errs, f.log.Error, "cannot read a manifest; keeping its last good state", "error")
	if f.changed || writing {
		f.lastChange = now
	}
	if f.firstChange.IsZero() {
		if !f.changed {
			return wait, nil
		}
		f.firstChange = now
	}
	// An editor that saves by renaming, a writer between two appends and an object
	// on its way to another file all look like a removal for a moment.
	set := f.catalog.set(f.found.warnings)
	hold := min(f.timing.quiet-now.Sub(f.lastChange), 10*f.timing.quiet-now.Sub(f.firstChange))
	if hold > 0 && (f.shortened || f.removesAny(set)) {
		return min(hold, wait), nil
	}
	f.publish(set)
	return wait, nil
}

func (f *follower) publish(set Set) {
	logNew(&f.warnings, set.Warnings, f.log.Warn, "in a manifest", "warning")
	f.faults, f.firstChange, f.shortened = set.Faults, time.Time{}, false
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
