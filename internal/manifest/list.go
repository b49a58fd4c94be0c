package manifest

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/portico-proxy/portico/internal/model"
)

// entry is a file to read.
type entry struct {
	path   string // as the user knows it; it outlasts a swap of symlinks
	target string // absolute, with symlinks resolved
	info   fs.FileInfo
	named  bool // by the user, not found in a folder
}

func (e entry) source() string {
	if e.path == stdinPath {
		return "stdin"
	}
	return model.Text(e.path, 4096)
}

// failure is a file or folder that should be there and cannot be read.
type failure struct {
	path string
	err  error
}

// listing is what some paths hold at one time.
type listing struct {
	entries  []entry // sorted by path; each file once
	failures []failure
	warnings []string
	// watch has the resolved folders in which a change can matter.
	watch map[string]bool

	walked map[string]bool
	seen   map[stamp][]fs.FileInfo
}

// stamp spares comparing each file with every other.
type stamp struct{ size, modified int64 }

func stampOf(info fs.FileInfo) stamp { return stamp{info.Size(), info.ModTime().UnixNano()} }

func list(paths []string) *listing {
	l := &listing{watch: map[string]bool{}, walked: map[string]bool{}, seen: map[stamp][]fs.FileInfo{}}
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
	return l
}

func (l *listing) addNamed(path string) {
	if path != "" { // which Clean would turn into the working folder
		path = filepath.Clean(path)
	}
	if info, err := os.Lstat(path); err != nil || !info.IsDir() {
		l.watch[resolve(filepath.Dir(path))] = true
	}
	info, err := os.Stat(path)
	switch {
	case err != nil:
		l.failures = append(l.failures, failure{path, err})
	case !info.IsDir():
		l.addFile(entry{path, resolve(path), info, true})
	case !l.walk(path, resolve(path)):
		l.warnings = append(l.warnings, path+": holds no *.yaml, *.yml or *.json file")
	}
}

// walk reports whether the folder has a manifest, or was walked before.
func (l *listing) walk(folder, target string) (found bool) {
	if l.walked[target] {
		return true
	}
	l.walked[target], l.watch[target] = true, true
	children, err := os.ReadDir(folder)
	if err != nil {
		l.failures = append(l.failures, failure{folder, err})
		return true
	}
	for _, child := range children {
		name, link := child.Name(), child.Type()&fs.ModeSymlink != 0
		if isLitter(name) || !isManifest(name) && !link && !child.IsDir() {
			continue
		}
		e := entry{path: filepath.Join(folder, name), target: filepath.Join(target, name)}
		if link {
			e.target = resolve(e.path)
		}
		switch e.info, err = os.Stat(e.path); {
		case err != nil:
			// A plain file that is gone since ReadDir was only deleted.
			if (isManifest(name) || child.IsDir()) && (link || !os.IsNotExist(err)) {
				l.failures = append(l.failures, failure{e.path, err})
			}
		case e.info.IsDir():
			found = l.walk(e.path, e.target) || found
		case isManifest(name) && e.info.Mode().IsRegular():
			l.addFile(e)
			found = true
		}
	}
	return found
}

func (l *listing) addFile(e entry) {
	key := stampOf(e.info)
	if slices.ContainsFunc(l.seen[key], func(other fs.FileInfo) bool { return os.SameFile(other, e.info) }) {
		return
	}
	l.seen[key] = append(l.seen[key], e.info)
	l.watch[filepath.Dir(e.target)] = true
	l.entries = append(l.entries, e)
}

// resolve does its best: the path of a pipe, for one, leads to no file's name.
func resolve(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

func isManifest(name string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
}

// isLitter knows what editors and tools leave about. The dot covers .git, lock and
// swap files, and the "..data" folders of a ConfigMap mount.
func isLitter(name string) bool {
	return strings.HasPrefix(name, ".") || strings.HasPrefix(name, "#") || strings.HasPrefix(name, "~") ||
		strings.HasSuffix(name, "~") || name == "lost+found" || name == "__MACOSX"
}
