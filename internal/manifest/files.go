package manifest

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// coarseClock is the worst resolution of a file's time. Until a file is that old,
// it can change again and look the same.
const coarseClock = 2 * time.Second

// files keeps the last good state of each followed file.
type files struct {
	writers *writers
	settle  time.Duration
	byPath  map[string]*followed
	touched map[string]bool // the targets that events have named since the last update
}

type followed struct {
	good *file // nil if it never was
	err  error // of the latest content

	info    fs.FileInfo // when it was last read; nil if it never was
	sum     [sha256.Size]byte
	trusted bool // the same info means the same content
}

// update is what a look at the files found.
type update struct {
	changed bool // some good state did
	cut     bool // by a file that was made shorter in place
	busy    bool // a file is being written, and was left for later
	missing bool // and it has not been read before
	errs    []error
}

func newFiles(w *writers, settle time.Duration) *files {
	return &files{writers: w, settle: settle, byPath: map[string]*followed{}, touched: map[string]bool{}}
}

func (s *files) touch(target string) { s.touched[target] = true }

// current returns the good states, in the order of their paths.
func (s *files) current() []*file {
	var good []*file
	for _, path := range slices.Sorted(maps.Keys(s.byPath)) {
		if f := s.byPath[path].good; f != nil {
			good = append(good, f)
		}
	}
	return good
}

func (s *files) update(found *listing, now time.Time) update {
	var u update
	listed := make(map[string]bool, len(found.entries))
	for _, e := range found.entries {
		listed[e.path] = true
		f := s.byPath[e.path]
		if f == nil {
			f = &followed{}
			s.byPath[e.path] = f
		}
		if !f.trusted || s.touched[e.target] || !unchanged(f.info, e.info) {
			s.refresh(f, e, now, &u)
		}
		if f.err != nil {
			u.errs = append(u.errs, f.err)
		}
	}
	clear(s.touched)
	for _, failure := range found.failures {
		u.errs = append(u.errs, failure.err)
	}
	for path, f := range s.byPath {
		if !listed[path] && !slices.ContainsFunc(found.failures, func(f failure) bool { return within(path, f.path) }) {
			delete(s.byPath, path)
			u.changed = u.changed || f.good != nil
		}
	}
	return u
}

// refresh reads a file, unless it is being written, and parses it if it differs.
func (s *files) refresh(f *followed, e entry, now time.Time, u *update) {
	f.trusted = false
	if !e.info.Mode().IsRegular() {
		f.err = fmt.Errorf("%s: only a regular file can be followed", e.source())
		return
	}
	inPlace := f.info != nil && os.SameFile(f.info, e.info)
	age := now.Sub(e.info.ModTime()).Abs()
	postpone := func() { u.busy, u.missing = true, u.missing || f.info == nil }
	if inPlace && age < s.settle && !unchanged(f.info, e.info) || s.writers.writing(e.target, now) {
		postpone()
		return
	}
	data, err := read(e, nil)
	if after, statErr := os.Stat(e.path); statErr != nil || !unchanged(e.info, after) || s.writers.writing(e.target, now) {
		postpone()
		return
	}
	if err != nil {
		f.err, f.sum = err, [sha256.Size]byte{}
		return
	}
	sum := sha256.Sum256(data)
	same, shorter := sum == f.sum, inPlace && e.info.Size() < f.info.Size()
	f.info, f.sum, f.trusted = e.info, sum, age > coarseClock
	if same {
		return
	}
	decoded, err := decodeFile(e, data)
	if err == nil && decoded.empty && f.good != nil && len(f.good.objects) > 0 {
		err = decoded.emptyError()
	}
	if f.err = err; err == nil {
		f.good, u.changed, u.cut = decoded, true, u.cut || shorter
	}
}

func unchanged(a, b fs.FileInfo) bool { return os.SameFile(a, b) && stampOf(a) == stampOf(b) }

func within(path, folder string) bool {
	return path == folder || folder == "." || strings.HasPrefix(path, folder+string(filepath.Separator))
}
