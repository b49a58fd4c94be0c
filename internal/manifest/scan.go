package manifest

import (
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

	info     fs.FileInfo // when it was last read
	upToDate bool        // it need not be read again while info stays the same
}

// scan reads the files that have changed. It returns the last good state of each
// file, in the order of their paths, and whether any is being written.
func (f *follower) scan(entries []entry) (good []*file, writing bool, errs []error) {
	states := make(map[string]*fileState, len(entries))
	for _, e := range entries {
		if e.err != nil { // keep the file, or all that the folder held
			errs = append(errs, e.err)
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
		if !state.upToDate || f.touched[e.target] || !unchanged(state.info, e.info) {
			if err := f.reload(state, e); errors.Is(err, errBeingWritten) {
				writing = true
			} else {
				state.err = err
			}
		}
		if state.err != nil {
			errs = append(errs, state.err)
		}
	}
	f.states = states
	for _, path := range slices.Sorted(maps.Keys(states)) {
		if states[path].good != nil {
			good = append(good, states[path].good)
		}
	}
	return good, writing, errs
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
	state.good, state.text = next, text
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
