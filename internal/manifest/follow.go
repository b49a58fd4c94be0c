package manifest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fsnotify/fsnotify"
	"go.uber.org/zap"
)

// pace is how long Follow waits for what. docs/files.md states the numbers.
type pace struct {
	settle  time.Duration // from an event to reading
	poll    time.Duration // between looks, for the changes that raise no event
	doubt   time.Duration // of quiet, before a change that takes something away counts
	starved time.Duration // the most that such a change waits for that quiet
	writer  time.Duration // for a silent writer to close its file
}

var defaultPace = pace{settle: 100 * time.Millisecond, poll: 2 * time.Second, doubt: time.Second, starved: 10 * time.Second, writer: time.Minute}

// Follow applies what the paths hold, or returns why it cannot. Then it applies
// each change until ctx ends, and returns nil. A file that turns unreadable keeps
// its last good state. Follow logs such errors, and new warnings, itself.
func Follow(ctx context.Context, paths []string, log *zap.Logger, apply func(Set)) error {
	return follow(ctx, paths, log, apply, defaultPace)
}

func follow(ctx context.Context, paths []string, log *zap.Logger, apply func(Set), p pace) error {
	if slices.Contains(paths, stdinPath) {
		return errors.New("standard input cannot be followed: name a file or folder")
	}
	events, err := fsnotify.NewWatcher()
	if err != nil {
		return fmt.Errorf("watching files: %w", err)
	}
	defer events.Close()
	writers, err := newWriters(p.writer)
	if err != nil {
		return fmt.Errorf("watching files: %w", err)
	}
	defer writers.close()

	f := follower{paths: paths, log: log, apply: apply, pace: p, events: events, files: newFiles(writers, p.settle)}
	if err := f.start(ctx); err != nil {
		return err
	}
	for wait := p.settle; f.sleep(ctx, wait); {
		wait = f.step(time.Now())
	}
	return nil
}

type follower struct {
	paths  []string
	log    *zap.Logger
	apply  func(Set)
	pace   pace
	events *fsnotify.Watcher
	files  *files

	applied Set
	held    *heldChange
	// What was logged and is still so.
	failures, warnings, unwatched map[string]bool
}

// heldChange is a change that has been read and not yet applied.
type heldChange struct {
	set          Set
	since, quiet time.Time
	cut          bool // a file in it was made shorter in place
}

// start applies the first state. It has no earlier one to keep, so it waits for
// the files that are being written, and gives up on one that is broken.
func (f *follower) start(ctx context.Context) error {
	for {
		found := f.list()
		result := f.files.update(found, time.Now())
		if !result.missing {
			if err := errors.Join(result.errs...); err != nil {
				return err
			}
			f.publish(combine(f.files.current(), found.warnings))
			return nil
		}
		if !f.sleep(ctx, f.pace.settle) {
			return nil
		}
	}
}

// sleep waits for so long, or until shortly after an event. It is false once ctx ends.
func (f *follower) sleep(ctx context.Context, wait time.Duration) bool {
	deadline := time.Now().Add(wait)
	timer := time.NewTimer(wait)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return false
		case <-timer.C:
			return true
		case event := <-f.events.Events:
			f.files.touch(event.Name)
		case err := <-f.events.Errors: // lost events: the next look makes up for them
			f.log.Debug("file events were lost", zap.Error(err))
		}
		if time.Until(deadline) > f.pace.settle {
			deadline = time.Now().Add(f.pace.settle)
			timer.Reset(f.pace.settle)
		}
	}
}

// step looks at the files once, and says when to look again.
func (f *follower) step(now time.Time) time.Duration {
	found := f.list()
	result := f.files.update(found, now)
	var failures []string
	for _, err := range result.errs {
		failures = append(failures, err.Error())
	}
	f.failures = logNew(f.failures, failures, func(text string) {
		f.log.Error("cannot read a manifest; keeping its last good state", zap.String("error", text))
	})

	if result.changed {
		if f.held == nil {
			f.held = &heldChange{since: now}
		}
		f.held.set, f.held.quiet = combine(f.files.current(), found.warnings), now
		f.held.cut = f.held.cut || result.cut
	}
	if h := f.held; h != nil {
		if result.busy {
			h.quiet = now
		}
		// An editor that saves by renaming, a writer between two appends and an object
		// on its way to another file all look like a loss for a moment.
		doubtful := h.cut || takesAway(f.applied, h.set)
		if wait := min(f.pace.doubt-now.Sub(h.quiet), f.pace.starved-now.Sub(h.since)); doubtful && wait > 0 {
			return wait
		}
		f.held = nil
		f.publish(h.set)
	}
	if result.busy {
		return f.pace.settle
	}
	return f.pace.poll
}

// list lists the files and watches their folders.
func (f *follower) list() *listing {
	found := list(f.paths)
	for _, folder := range f.events.WatchList() {
		if !found.watch[folder] {
			_ = f.events.Remove(folder) // it fails if the folder is gone, and the watch with it
		}
	}
	var unwatched []string
	for folder := range found.watch {
		// Always, since a new folder may have taken the name of the watched one.
		if err := f.events.Add(folder); err != nil {
			unwatched = append(unwatched, folder+": "+err.Error())
		}
	}
	f.files.writers.watch(found.watch)
	f.unwatched = logNew(f.unwatched, unwatched, func(text string) {
		f.log.Warn("cannot watch a folder; looking at it every "+f.pace.poll.String(), zap.String("error", text))
	})
	return found
}

func (f *follower) publish(set Set) {
	f.warnings = logNew(f.warnings, set.Warnings, func(text string) {
		f.log.Warn("in a manifest", zap.String("warning", text))
	})
	f.applied = set
	f.apply(set)
}

// logNew logs the lines that are not in old, and returns all lines as the next old.
func logNew(old map[string]bool, lines []string, log func(string)) map[string]bool {
	now := make(map[string]bool, len(lines))
	for _, line := range lines {
		if !old[line] && !now[line] {
			log(line)
		}
		now[line] = true
	}
	return now
}

// takesAway reports whether next lacks an object of old, or refuses one more Service.
func takesAway(old, next Set) bool {
	for name := range next.Faults {
		if old.Faults[name] == nil {
			return true
		}
	}
	type key struct{ kind, namespace, name string }
	keys := func(set Set) map[key]bool {
		m := make(map[key]bool, len(set.Objects))
		for _, o := range set.Objects {
			if o, ok := o.(apiObject); ok {
				m[key{o.GetObjectKind().GroupVersionKind().Kind, o.GetNamespace(), o.GetName()}] = true
			}
		}
		return m
	}
	kept := keys(next)
	for k := range keys(old) {
		if !kept[k] {
			return true
		}
	}
	return false
}
