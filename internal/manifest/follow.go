package manifest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"
)

// timing is how long Follow waits for what. docs/reference/files.md states the results.
type timing struct {
	tick  time.Duration // between checks for events; the scan comes one tick after that
	poll  time.Duration // between scans, for the changes that raise no event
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
	f := follower{paths: paths, log: log, apply: apply, timing: t, watcher: w}
	var nextScan time.Time
	for hadEvents := false; ctx.Err() == nil; time.Sleep(t.tick) {
		if hadEvents || time.Now().After(nextScan) {
			wait, err := f.step()
			if err != nil {
				return err
			}
			nextScan = time.Now().Add(wait - t.tick)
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

	states  map[string]*fileState // by path
	touched map[string]bool       // by the events before this scan
	scanned []*file               // what the last scan returned
	applied *Set                  // nil until the first

	// Of the changes that have been read and not yet applied:
	firstChange, lastChange time.Time // firstChange is zero if there are none
	shortened               bool      // one made a file shorter in place

	// What has been logged and is still true.
	errors, warnings, unwatched []string
}

// step scans the files, applies what is ready, and says when to scan again.
func (f *follower) step() (wait time.Duration, err error) {
	found := list(f.paths)
	logNew(&f.unwatched, f.watcher.watch(found.folders), f.log.Warn, "cannot watch a folder; scanning it every "+f.timing.poll.String(), "error")
	files, writing, errs := f.scan(found.entries)
	now, changed := time.Now(), !slices.Equal(files, f.scanned)
	f.scanned, wait = files, f.timing.poll
	if writing {
		wait = 2 * f.timing.tick
	}
	if f.applied == nil { // there is no earlier state to keep, so every file must be read
		if len(files) == len(found.entries) && len(errs) == 0 {
			f.publish(combine(files, found.warnings))
		}
		return 0, errors.Join(errs...) // scan again, for what changed before the folders were watched
	}
	logNew(&f.errors, errs, f.log.Error, "cannot read a manifest; keeping its last good state", "error")
	if changed || writing {
		f.lastChange = now
	}
	if f.firstChange.IsZero() {
		if !changed {
			return wait, nil
		}
		f.firstChange = now
	}
	// An editor that saves by renaming, a writer between two appends and an object
	// on its way to another file all look like a removal for a moment.
	set := combine(files, found.warnings)
	hold := min(f.timing.quiet-now.Sub(f.lastChange), 10*f.timing.quiet-now.Sub(f.firstChange))
	if hold > 0 && (f.shortened || removesAny(*f.applied, set)) {
		return hold, nil
	}
	f.publish(set)
	return wait, nil
}

func (f *follower) publish(set Set) {
	logNew(&f.warnings, set.Warnings, f.log.Warn, "in a manifest", "warning")
	f.applied, f.firstChange, f.shortened = &set, time.Time{}, false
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

// removesAny reports whether next lacks a valid object of old, or has one more invalid Service.
func removesAny(old, next Set) bool {
	for name := range next.Faults {
		if old.Faults[name] == nil {
			return true
		}
	}
	for id, was := range old.defined {
		if is := next.defined[id]; is == nil || len(is.faults) > 0 && len(was.faults) == 0 {
			return true
		}
	}
	return false
}
