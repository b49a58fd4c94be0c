package manifest

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/portico-proxy/portico/internal/manifest/tree"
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
	good *file  // nil if it never was
	text []byte // that good was made of
	err  error  // of the latest content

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
	if err == nil {
		err = f.checkWhole(decoded, data)
	}
	if f.err = err; err == nil {
		f.good, f.text = decoded, data
		u.changed, u.cut = true, u.cut || shorter
	}
}

// checkWhole refuses what a writer leaves behind that died while saving the file:
// nothing, or the start of the former text, ending where no person would end it.
func (f *followed) checkWhole(next *file, text []byte) error {
	if f.good == nil || len(f.good.objects) == 0 {
		return nil
	}
	if next.empty {
		return next.emptyError()
	}
	lost, isStart := bytes.CutPrefix(f.text, text)
	if !isStart || len(bytes.TrimSpace(lost)) == 0 {
		return nil
	}
	midLine := !bytes.HasSuffix(bytes.TrimRight(text, "\x00"), []byte("\n")) && !bytes.ContainsAny(lost[:1], "\r\n")
	last := len(next.objects) - 1
	midObject := last >= 0 && len(next.objects[last].faults) > 0 && last < len(f.good.objects) && len(f.good.objects[last].faults) == 0
	if midLine || midObject {
		return &tree.Error{Source: next.source, Line: 1 + bytes.Count(text, []byte("\n")), Message: "the file seems cut short: if it is whole, add a comment at its end"}
	}
	return nil
}

func unchanged(a, b fs.FileInfo) bool { return os.SameFile(a, b) && stampOf(a) == stampOf(b) }

func within(path, folder string) bool {
	return path == folder || folder == "." || strings.HasPrefix(path, folder+string(filepath.Separator))
}
