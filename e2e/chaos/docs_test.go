package chaos

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/portico-proxy/portico/e2e/rig"
)

func TestThePageNamesTestsThatExist(t *testing.T) {
	t.Parallel()
	repository, exists := os.DirFS(rig.Root()), map[string]bool{}
	declaration := regexp.MustCompile(`(?m)^func ((?:Test|Fuzz)\w+)\(`)
	rig.Must(t, fs.WalkDir(repository, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != "." && path[0] == '.' {
			return fs.SkipDir
		}
		if err != nil || !strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := fs.ReadFile(repository, path)
		for _, match := range declaration.FindAllSubmatch(source, -1) {
			exists[string(match[1])] = true
		}
		return err
	}))

	page, err := fs.ReadFile(repository, "docs/reliability.md")
	rig.Must(t, err)
	named := regexp.MustCompile(`\b(?:Test|Fuzz)[A-Z]\w+`).FindAll(page, -1)
	if len(named) == 0 {
		t.Error("docs/reliability.md names no test")
	}
	for _, name := range named {
		if !exists[string(name)] {
			t.Errorf("docs/reliability.md names %s, which does not exist", name)
		}
	}
}
