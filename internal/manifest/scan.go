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

// scanner keeps a catalog of each file's last good state.
type scanner struct {
	paths   []string
	timing  timing
	watcher *watcher
	catalog *catalog
	pending pendingChanges

	found     *listing
	nextList  time.Time
	unwatched []error
	touched   map[string]bool // the targets that events have named since the last scan

	// These are by path.
	states  map[string]*fileState
	invalid map[string]error  // why a file's latest content is not used
	writing map[string]string // the target of each file that is being written
}

// pendingChanges have been read and not yet applied. first is zero if there are none.
type pendingChanges struct {
	// first and last are the ends of the scans that read them, so that a slow scan is no quiet time.
	first, last  time.Time
	inLatestScan bool
	shortened    bool // one made a file shorter in place
}

// fileState is what tells whether a file has changed.
type fileState struct {
	text     string      // of its last good state
	info     fs.FileInfo // when it was last read
	upToDate bool        // it need not be read again while info stays the same
}

func newScanner(paths []string, t timing, w *watcher) scanner {
	return scanner{
		paths: paths, timing: t, watcher: w, catalog: newCatalog(),
		states: map[string]*fileState{}, invalid: map[string]error{}, writing: map[string]string{},
	}
}

// scan reads what has changed. It lists the folders only if that is due, or if events call for it.
func (s *scanner) scan(hadEvents bool) {
	if due := time.Until(s.nextList) < s.timing.tick; due || !s.readEdited(hadEvents) {
		s.found, s.nextList = list(s.paths), time.Now().Add(s.timing.poll)
		s.unwatched = s.watcher.watch(s.found.folders)
		s.readAll()
	}
}

// errors says why files and folders cannot be read.
func (s *scanner) errors() []error {
	errs := slices.Clone(s.found.errors)
	for _, path := range slices.Sorted(maps.Keys(s.invalid)) {
		errs = append(errs, s.invalid[path])
	}
	return errs
}

// readAll reads those of the listed files that have changed, and drops the files that are gone.
func (s *scanner) readAll() {
	gone := maps.Clone(s.states)
	clear(s.writing)
	for _, e := range s.found.entries {
		if delete(gone, e.path); e.err == nil {
			s.read(e)
			continue
		}
		// Keep all that an unreadable folder held.
		maps.DeleteFunc(gone, func(path string, _ *fileState) bool {
			return e.path == "." || strings.HasPrefix(path, e.path+string(filepath.Separator))
		})
	}
	for path := range gone {
		delete(s.states, path)
		delete(s.invalid, path)
		if s.catalog.files[path] != nil {
			s.put(path, nil)
		}
	}
}

// readEdited reads the files that events have named, and those that were being
// written. It reports false if the events may mean more than an edit of listed files.
func (s *scanner) readEdited(hadEvents bool) bool {
	if hadEvents && len(s.touched) == 0 {
		return false // The system does not say what changed.
	}
	edited, ok := s.found.edited(slices.AppendSeq(slices.Collect(maps.Keys(s.touched)), maps.Values(s.writing)))
	for _, e := range edited {
		s.read(e)
	}
	return ok
}

// read reloads a file if it may have changed, and notes why it cannot.
func (s *scanner) read(e entry) {
	state := s.states[e.path]
	if state == nil {
		state = &fileState{}
		s.states[e.path] = state
	}
	if state.upToDate && !s.touched[e.target] && unchanged(state.info, e.info) {
		return
	}
	delete(s.writing, e.path)
	switch err := s.reload(state, e); {
	case errors.Is(err, errBeingWritten):
		s.writing[e.path] = e.target
	case err != nil:
		s.invalid[e.path] = err
	default:
		delete(s.invalid, e.path)
	}
}

func (s *scanner) put(path string, next *file) {
	s.catalog.put(path, next)
	s.pending.inLatestScan = true
}

// reload reads a file and decodes it if it differs, or returns errBeingWritten.
func (s *scanner) reload(state *fileState, e entry) error {
	state.upToDate = false
	if !e.info.Mode().IsRegular() {
		return fmt.Errorf("%s: only a regular file can be followed", e.source())
	}
	inPlace, age := os.SameFile(state.info, e.info), time.Since(e.info.ModTime()).Abs()
	if inPlace && age < 2*s.timing.tick && !unchanged(state.info, e.info) || s.watcher.isOpen(e.target) {
		return errBeingWritten
	}
	text, err := e.read(nil)
	if after, err := os.Stat(e.path); err != nil || !unchanged(e.info, after) || s.watcher.isOpen(e.target) {
		return errBeingWritten
	}
	if err != nil {
		return err
	}
	state.info, state.upToDate = e.info, age > mtimeResolution
	good := s.catalog.files[e.path]
	if good != nil && text == state.text {
		return nil
	}
	hadObjects := good != nil && len(good.objects) > 0
	next, err := decodeFile(e.source(), text, !e.named && !hadObjects)
	if err != nil {
		return err
	}
	if hadObjects && isTruncated(good, next, state.text, text) {
		end := tree.Position{Source: e.source(), Line: 1 + strings.Count(text, "\n")}
		return end.Errorf("the file seems truncated: if it is complete, add a comment at its end")
	}
	s.pending.shortened = s.pending.shortened || inPlace && len(text) < len(state.text)
	state.text = text
	s.put(e.path, next)
	return nil
}

// isTruncated recognises what a writer leaves behind that died while saving the file:
// the start of the former text, ending within a line or within an object.
func isTruncated(good, next *file, goodText, text string) bool {
	text, inCharacter := strings.CutSuffix(text, string(utf8.RuneError))
	lost, isStart := strings.CutPrefix(goodText, text)
	if !isStart || strings.TrimSpace(lost) == "" && !inCharacter {
		return false
	}
	inLine := inCharacter || !strings.HasSuffix(text, "\n") && !strings.HasPrefix(lost, "\n")
	last := len(next.objects) - 1
	inObject := last >= 0 && len(next.objects[last].faults) > 0 && last < len(good.objects) && len(good.objects[last].faults) == 0
	return inLine || inObject
}

func unchanged(a, b fs.FileInfo) bool {
	return os.SameFile(a, b) && sizeAndTimeOf(a) == sizeAndTimeOf(b)
}
