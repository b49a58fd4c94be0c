package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/portico-proxy/portico/internal/manifest/tree"
)

// mtimeResolution is that of the coarsest file systems. Until a file is that old, it
// can change again and keep its size and time.
const mtimeResolution = 2 * time.Second

var errBeingWritten = errors.New("the file is being written")

// fileState is what is kept of a followed file.
type fileState struct {
	good *file  // its last good state; nil if it never had one
	text string // that good was decoded from
	err  error  // why its latest content is not used

	target   string      // as in its entry
	info     fs.FileInfo // when it was last read
	upToDate bool        // it need not be read again while info stays the same
}

// readAll reads those of the listed files that have changed, and drops the files that are gone.
func (f *follower) readAll() {
	states := make(map[string]*fileState, len(f.found.entries))
	clear(f.unread)
	for _, e := range f.found.entries {
		if e.err != nil { // keep the file, or all that the folder held
			f.unread[e.path] = e.err
			for path, state := range f.states {
				if path == e.path || e.path == "." || strings.HasPrefix(path, e.path+string(filepath.Separator)) {
					states[path] = state
				}
			}
			continue
		}
		state := f.states[e.path]
		if state == nil {
			state = &fileState{}
		}
		states[e.path] = state
		f.read(state, e)
	}
	for path, state := range f.states {
		if states[path] == nil && state.good != nil {
			f.catalog.put(path, nil)
			f.changed = true
		}
	}
	f.states = states
}

// readEdited reads the files that events have named, and those that were being
// written. It reports false if the events may mean more than an edit of listed files.
func (f *follower) readEdited(hadEvents bool) bool {
	if hadEvents && len(f.touched) == 0 {
		return false // The system does not say what changed.
	}
	targets := slices.Collect(maps.Keys(f.touched))
	for path, err := range f.unread {
		if errors.Is(err, errBeingWritten) {
			targets = append(targets, f.states[path].target)
		}
	}
	edited, ok := f.found.edited(targets)
	for _, e := range edited {
		f.read(f.states[e.path], e)
	}
	return ok
}

// read reloads a file if it may have changed, and notes why it cannot.
func (f *follower) read(state *fileState, e entry) {
	var err error
	if state.target = e.target; !state.upToDate || f.touched[e.target] || !unchanged(state.info, e.info) {
		if err = f.reload(state, e); !errors.Is(err, errBeingWritten) {
			state.err = err
		}
	}
	if err = cmp.Or(err, state.err); err != nil {
		f.unread[e.path] = err
	} else {
		delete(f.unread, e.path)
	}
}

// problems returns whether any file is being written, and why files cannot be read.
func (f *follower) problems() (writing bool, errs []error) {
	for _, path := range slices.Sorted(maps.Keys(f.unread)) {
		err := f.unread[path]
		if errors.Is(err, errBeingWritten) {
			writing, err = true, f.states[path].err
		}
		if err != nil {
			errs = append(errs, err)
		}
	}
	return writing, errs
}

// reload reads a file and decodes it if it differs, or returns errBeingWritten.
func (f *follower) reload(state *fileState, e entry) error {
	state.upToDate = false
	if !e.info.Mode().IsRegular() {
		return fmt.Errorf("%s: only a regular file can be followed", e.source())
	}
	inPlace, age := os.SameFile(state.info, e.info), time.Since(e.info.ModTime()).Abs()
	if inPlace && age < 2*f.timing.tick && !unchanged(state.info, e.info) || f.watcher.isOpen(e.target) {
		return errBeingWritten
	}
	text, err := e.read(nil)
	if after, err := os.Stat(e.path); err != nil || !unchanged(e.info, after) || f.watcher.isOpen(e.target) {
		return errBeingWritten
	}
	if err != nil {
		return err
	}
	state.info, state.upToDate = e.info, age > mtimeResolution
	if state.good != nil && text == state.text {
		return nil
	}
	hadObjects := state.good != nil && len(state.good.objects) > 0
	next, err := decodeFile(e.source(), text, !e.named && !hadObjects)
	if err != nil {
		return err
	}
	if hadObjects && state.isCutShort(next, text) {
		end := tree.Position{Source: e.source(), Line: 1 + strings.Count(text, "\n")}
		return end.Errorf("the file seems cut short: if it is whole, add a comment at its end")
	}
	f.shortened = f.shortened || inPlace && len(text) < len(state.text)
	state.good, state.text, f.changed = next, text, true
	f.catalog.put(e.path, next)
	return nil
}

// isCutShort recognises what a writer leaves behind that died while saving the file:
// the start of the former text, ending within a line or within an object.
func (s *fileState) isCutShort(next *file, text string) bool {
	text, inCharacter := strings.CutSuffix(text, string(utf8.RuneError))
	lost, isStart := strings.CutPrefix(s.text, text)
	if !isStart || strings.TrimSpace(lost) == "" && !inCharacter {
		return false
	}
	inLine := inCharacter || !strings.HasSuffix(text, "\n") && !strings.HasPrefix(lost, "\n")
	last := len(next.objects) - 1
	inObject := last >= 0 && len(next.objects[last].faults) > 0 && last < len(s.good.objects) && len(s.good.objects[last].faults) == 0
	return inLine || inObject
}

func unchanged(a, b fs.FileInfo) bool {
	return os.SameFile(a, b) && sizeAndTimeOf(a) == sizeAndTimeOf(b)
}
