package manifest

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/portico-proxy/portico/internal/manifest/tree"
	"github.com/portico-proxy/portico/internal/model"
)

// stdinPath stands for standard input among the paths.
const stdinPath = "-"

var (
	manifestName = regexp.MustCompile(`(?i)\.(yaml|yml|json)$`)
	// ignoredName matches what editors and tools leave behind. The dot covers .git, lock
	// and swap files, and the "..data" folders of a ConfigMap mount.
	ignoredName = regexp.MustCompile(`^[.#~]|~$|^(lost\+found|__MACOSX)$`)
)

// entry is a file to read, or a file or folder that should be there and cannot be read.
type entry struct {
	path   string // as the user knows it; it stays the same when symlinks are swapped
	target string // absolute, with symlinks resolved
	named  bool   // by the user, not found in a folder
	info   fs.FileInfo
	err    error
}

func (e entry) source() string {
	if e.path == stdinPath {
		return "stdin"
	}
	return model.Text(e.path, 4096)
}

func (e entry) read(stdin io.Reader) (string, error) {
	switch {
	case e.err != nil:
		return "", e.err
	case e.path == stdinPath && stdin == nil:
		return "", errors.New("standard input cannot be read here: name a file or folder")
	case e.path == stdinPath:
		return tree.ReadText(e.source(), stdin)
	}
	f, err := os.Open(e.path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	return tree.ReadText(e.source(), f)
}

// listing is what some paths hold at one time.
type listing struct {
	entries  []entry // sorted by path; each file once
	errors   []error // of the entries that have one
	warnings []string
	folders  map[string]bool // in which a change can matter, with symlinks resolved
	// branches are the symlinks and folders that were met there, even those that were ignored.
	branches map[string]bool
	byTarget map[string]int                // of the entries
	seen     map[sizeAndTime][]fs.FileInfo // so that not every file is compared with every other
}

type sizeAndTime struct{ size, modified int64 }

func sizeAndTimeOf(info fs.FileInfo) sizeAndTime {
	return sizeAndTime{info.Size(), info.ModTime().UnixNano()}
}

func list(paths []string) *listing {
	l := &listing{folders: map[string]bool{}, branches: map[string]bool{}, seen: map[sizeAndTime][]fs.FileInfo{}}
	for i, path := range paths {
		switch {
		case slices.Contains(paths[:i], path):
		case path == stdinPath:
			l.entries = append(l.entries, entry{path: path, named: true})
		default:
			l.addNamed(path)
		}
	}
	slices.SortFunc(l.entries, func(a, b entry) int { return strings.Compare(a.path, b.path) })
	l.byTarget = make(map[string]int, len(l.entries))
	for i, e := range l.entries {
		if l.byTarget[e.target] = i; e.err != nil {
			l.errors = append(l.errors, e.err)
		}
	}
	return l
}

// edited looks at some paths in the folders again, and returns the entries among them.
// It reports false if a new listing could have other entries than this one.
func (l *listing) edited(targets []string) (entries []entry, ok bool) {
	if l.errors != nil {
		return nil, false
	}
	for _, target := range targets {
		info, err := os.Lstat(target)
		isFile, name := err == nil && info.Mode().IsRegular(), filepath.Base(target)
		switch i, listed := l.byTarget[target]; {
		case !filepath.IsAbs(target) || l.folders[target] || l.branches[target]: // The first: events were lost.
			return nil, false
		case listed && isFile && (os.SameFile(info, l.entries[i].info) || !l.wasSeen(info)):
			e := l.entries[i]
			e.info = info
			entries = append(entries, e)
		case listed, !isFile && !os.IsNotExist(err), manifestName.MatchString(name) && !ignoredName.MatchString(name):
			return nil, false
		}
	}
	return entries, true
}

func (l *listing) wasSeen(info fs.FileInfo) bool {
	return slices.ContainsFunc(l.seen[sizeAndTimeOf(info)], func(other fs.FileInfo) bool { return os.SameFile(other, info) })
}

func (l *listing) addNamed(path string) {
	if path != "" { // which Clean would turn into the working folder
		path = filepath.Clean(path)
	}
	if info, err := os.Lstat(path); err != nil || !info.IsDir() {
		folder := resolve(filepath.Dir(path))
		l.folders[folder] = true
		l.branches[filepath.Join(folder, filepath.Base(path))] = err != nil || !info.Mode().IsRegular()
	}
	e := entry{path: path, target: resolve(path), named: true}
	if e.info, e.err = os.Stat(path); !l.add(e) {
		l.warnings = append(l.warnings, path+": holds no *.yaml, *.yml or *.json file")
	}
}

// add adds a file, or the manifests in a folder, unless it was reached before. It is
// false for a folder without manifests.
func (l *listing) add(e entry) bool {
	if e.err == nil {
		if l.wasSeen(e.info) {
			return true
		}
		key := sizeAndTimeOf(e.info)
		if l.seen[key] = append(l.seen[key], e.info); e.info.IsDir() {
			return l.walk(e.path, e.target)
		}
		l.folders[filepath.Dir(e.target)] = true
	}
	l.entries = append(l.entries, e)
	return true
}

func (l *listing) walk(folder, target string) (found bool) {
	l.folders[target] = true
	children, err := os.ReadDir(folder)
	if err != nil {
		return l.add(entry{path: folder, err: err})
	}
	for _, child := range children {
		name, link := child.Name(), child.Type()&fs.ModeSymlink != 0
		if link || child.IsDir() {
			l.branches[filepath.Join(target, name)] = true
		}
		wanted := manifestName.MatchString(name) || child.IsDir()
		if ignoredName.MatchString(name) || !wanted && !link {
			continue
		}
		e := entry{path: filepath.Join(folder, name), target: filepath.Join(target, name)}
		if link {
			e.target = resolve(e.path)
		}
		if e.info, e.err = os.Stat(e.path); e.err == nil {
			wanted = e.info.IsDir() || wanted && e.info.Mode().IsRegular()
		}
		if deleted := !link && os.IsNotExist(e.err); wanted && !deleted {
			found = l.add(e) || found
		}
	}
	return found
}

// resolve makes a path absolute and resolves its symlinks, if it can: a pipe has no target.
func resolve(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}
