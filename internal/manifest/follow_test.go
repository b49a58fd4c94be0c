package manifest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
)

const timeout = 30 * time.Second

// eventsOnly never polls, so that what a test sees was brought by an event.
var eventsOnly = timing{tick: 3 * time.Millisecond, poll: time.Hour, quiet: 20 * time.Millisecond}

// neverRemoves holds back every removal.
var neverRemoves = timing{tick: eventsOnly.tick, poll: time.Hour, quiet: time.Hour}

type rig struct {
	*testing.T
	dir     string
	sets    chan Set
	logs    *observer.ObservedLogs
	ticks   int
	applied applied
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	return &rig{T: t, dir: t.TempDir(), sets: make(chan Set, 1000), applied: applied{}}
}

func (r *rig) path(name string) string { return filepath.Join(r.dir, name) }
func (r *rig) write(name, text string) { write(r.T, r.path(name), text) }
func (r *rig) rename(from, to string)  { must(r.T, os.Rename(r.path(from), r.path(to))) }

func (r *rig) replace(name, text string) {
	r.write(".new", text)
	r.rename(".new", name)
}

func (r *rig) link(name, target string) {
	must(r.T, os.Symlink(target, r.path(".link")))
	r.rename(".link", name)
}

func (r *rig) follow(t timing, name string) {
	core, logs := observer.New(zap.InfoLevel)
	r.logs = logs
	done := make(chan error, 1)
	go func() {
		done <- follow(r.Context(), []string{r.path(name)}, zap.New(core), func(s Set) { r.sets <- s }, t)
	}()
	r.Cleanup(func() { must(r.T, <-done) })
}

// next requires that the very next Set leaves these objects, and returns them all.
func (r *rig) next(want string) Set {
	r.Helper()
	select {
	case set := <-r.sets:
		r.applied.add(set)
		set = r.applied.whole(set)
		if got := names(set); got != want || len(set.Faults) > 0 {
			r.Fatalf("got %q %v, want %q", got, set.Faults, want)
		}
		return set
	case <-time.After(timeout):
		r.Fatalf("no Set with %q; logged: %v", want, r.logs.All())
		return Set{}
	}
}

func (r *rig) timesLogged(text string) int {
	return r.logs.Filter(func(e observer.LoggedEntry) bool { return strings.Contains(fmt.Sprint(e.ContextMap()), text) }).Len()
}

func (r *rig) awaitLog(text string) {
	r.Helper()
	for deadline := time.Now().Add(timeout); r.timesLogged(text) == 0; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("%q is not in %v", text, r.logs.All())
		}
	}
}

// awaitScan returns when the folder has been read again, known by a new broken file's error.
func (r *rig) awaitScan() {
	r.Helper()
	r.ticks++
	name := fmt.Sprintf("tick%d.yaml", r.ticks)
	r.replace(name, "[")
	r.awaitLog(name)
}

func TestFollowFolder(t *testing.T) {
	r := newRig(t)
	r.write("a.yaml", plain("a"))
	r.write("b.yaml", plain("b"))
	r.follow(eventsOnly, ".")
	first := r.next("a b")

	r.write("b.yaml", plain("c"))
	if second := r.next("a c"); second.Objects[0] != first.Objects[0] {
		t.Error("an unchanged file was parsed again")
	}
	r.write("a.yaml", plain("a")) // no change, no Set
	r.awaitScan()
	r.replace("b.yaml", plain("d"))
	r.next("a d")
	must(t, os.MkdirAll(r.path("sub/deep"), 0o755))
	r.replace("sub/deep/e.yml", plain("e"))
	r.next("a d e")
	r.write("sub/deep/e.yml", plain("f"))
	r.next("a d f")
	must(t, os.RemoveAll(r.path("sub")))
	r.next("a d")
	must(t, os.Remove(r.path("a.yaml")))
	r.next("d")
}

func TestFollowLooksOnlyAtAnEditedFile(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has events")
	}
	r := newRig(t)
	r.write("d/a.yaml", plain("a"))
	r.write("d/z.yaml", plain("z"))
	must(t, os.Link(r.path("d/z.yaml"), r.path("unwatched")))
	r.follow(eventsOnly, "d")
	r.next("a z")
	r.write("d/a.yaml", plain("b"))
	r.next("b z")

	r.write("unwatched", plain("y")) // It raises no event in the folder, so only a scan of all files finds it.
	must(t, os.Chtimes(r.path("unwatched"), time.Unix(1, 0), time.Unix(1, 0)))
	r.write("d/a.yaml", plain("c"))
	r.next("c z")
	r.write("d/a.yaml.tmp", plain("d"))
	r.rename("d/a.yaml.tmp", "d/a.yaml")
	r.next("d z")
	r.replace("d/e.yaml", plain("e"))
	r.next("d e y")
}

func TestFollowSeesALinkedFolderComeAndGo(t *testing.T) {
	r := newRig(t)
	r.write("d/a.yaml", plain("a"))
	r.write("other/b.yaml", plain("b"))
	r.follow(eventsOnly, "d")
	r.next("a")
	r.link("d/more", "../other")
	r.next("a b")
	must(t, os.Remove(r.path("d/more")))
	r.next("a")
}

func TestFollowNamedFile(t *testing.T) {
	r := newRig(t)
	r.write("a.yaml", plain("a"))
	r.follow(eventsOnly, "a.yaml")
	r.next("a")
	r.rename("a.yaml", "a.yaml~")
	r.awaitLog("no such file")
	r.replace("a.yaml", plain("b"))
	r.next("b")
}

func TestFollowConfigMapMount(t *testing.T) {
	for _, followed := range []string{".", "a.yaml", "..data"} {
		t.Run(followed, func(t *testing.T) {
			r := newRig(t)
			r.write("..a/a.yaml", plain("a"))
			r.link("..data", "..a")
			r.link("a.yaml", "..data/a.yaml")
			r.follow(eventsOnly, followed)
			r.next("a")
			for _, step := range [][2]string{{"a", "b"}, {"b", "c"}} {
				r.write(".."+step[1]+"/a.yaml", plain(step[1]))
				r.link("..data", ".."+step[1])
				must(t, os.RemoveAll(r.path(".."+step[0])))
				r.next(step[1])
			}
		})
	}
}

func TestFollowPollsForWhatRaisesNoEvent(t *testing.T) {
	r := newRig(t)
	r.write("one/etc/a.yaml", plain("a"))
	r.write("two/etc/a.yaml", plain("b"))
	r.link("current", "one")
	polling := eventsOnly
	polling.poll = 20 * time.Millisecond
	r.follow(polling, "current/etc")
	r.next("a")
	r.link("current", "two")
	r.next("b")
}

func TestFollowKeepsLastGoodState(t *testing.T) {
	const whole = "apiVersion: v1\nkind: Service\nmetadata:\n  name: a\nspec:\n  ports:\n  - port: 5432\n"
	for name, c := range map[string]struct{ text, logged string }{
		"broken":                {"a: 1\nb: [", "a.yaml:2: not valid YAML"},
		"empty":                 {"", "a.yaml:1: is empty"},
		"cut within a line":     {strings.TrimSuffix(whole, "32\n"), "a.yaml:7: the file seems truncated"},
		"UTF-16 without a mark": {"a\x00:\x00", "a.yaml:1: the text has a NUL byte"},
		"cut within an object":  {strings.TrimSuffix(whole, "  - port: 5432\n"), "a.yaml:7: the file seems truncated"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.write("a.yaml", whole)
			r.follow(eventsOnly, ".")
			r.next("a")
			r.replace("a.yaml", c.text)
			r.awaitLog(c.logged)
			r.replace("b.yaml", plain("b"))
			if port := r.next("a b").Objects[0].(*corev1.Service).Spec.Ports[0].Port; port != 5432 {
				t.Errorf("the port is %d", port)
			}
			r.replace("a.yaml", "[]")
			r.next("b")
			if n := r.timesLogged(c.logged); n != 1 {
				t.Errorf("logged %d times", n)
			}
		})
	}
}

func TestFollowRefusesUTF16CutWithinACharacter(t *testing.T) {
	r := newRig(t)
	whole, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain("a") + "# end\n")
	must(t, err)
	r.write("a.yaml", whole)
	r.follow(eventsOnly, ".")
	r.next("a")
	r.replace("a.yaml", whole[:len(whole)-1])
	r.awaitLog("a.yaml:5: the file seems truncated")
}

func TestFollowWaitsForTheWriterToClose(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells of a close")
	}
	r := newRig(t)
	r.write("a.yaml", documents(plain("a"), plain("b")))
	r.follow(eventsOnly, ".")
	r.next("a b")
	f, err := os.Create(r.path("a.yaml"))
	must(t, err)
	_, err = f.WriteString(plain("a") + "---\n")
	must(t, err)
	// Or else the file's recent time alone would keep it from being read.
	must(t, os.Chtimes(f.Name(), time.Unix(1, 0), time.Unix(1, 0)))
	r.replace("z.yaml", plain("z"))
	r.next("a b z")
	_, err = f.WriteString(plain("c"))
	must(t, err)
	must(t, f.Close())
	r.next("a c z")
}

func TestFollowHoldsBackABriefRemoval(t *testing.T) {
	r := newRig(t)
	r.write("a.yaml", plain("a"))
	r.follow(neverRemoves, ".")
	r.next("a")

	r.rename("a.yaml", "a.yaml~") // as vim saves
	r.awaitScan()
	r.replace("a.yaml", plain("a"))
	r.next("a")

	r.replace("b.yaml", plain("a")) // a move, during which it is defined twice
	r.awaitScan()
	must(t, os.Remove(r.path("a.yaml")))
	r.next("a")
}

func TestFollowHoldsBackAFileShortenedInPlace(t *testing.T) {
	r := newRig(t)
	r.write("a.yaml", plain("a")+"# more\n")
	r.follow(neverRemoves, ".")
	r.next("a")
	r.write("a.yaml", plain("a"))
	must(t, os.Chtimes(r.path("a.yaml"), time.Unix(1, 0), time.Unix(1, 0)))
	r.awaitScan()
	r.awaitScan() // so that the scan before it has ended
	if len(r.sets) > 0 {
		t.Error("the shorter file was applied")
	}
}

func TestFollowReadsAFileThatKeepsItsSizeAndTime(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has events")
	}
	r := newRig(t)
	path, old := r.path("a.yaml"), time.Unix(1, 0)
	r.write("a.yaml", plain("a"))
	must(t, os.Chtimes(path, old, old))
	r.follow(eventsOnly, ".")
	r.next("a")
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	must(t, err)
	_, err = f.WriteString(plain("b"))
	must(t, errors.Join(err, os.Chtimes(path, old, old), f.Close()))
	r.next("b")
}

func TestFollowKeepsAFolderThatIsGone(t *testing.T) {
	r := newRig(t)
	r.write("d/a.yaml", plain("a"))
	r.follow(eventsOnly, "d")
	first := r.next("a")
	r.rename("d", "away")
	r.awaitLog("no such file")
	r.write("away/b.yaml", plain("b"))
	r.rename("away", "d")
	if r.next("a b").Objects[0] != first.Objects[0] {
		t.Error("the folder's state was dropped")
	}
}

func TestFollowLogsAWarningOnce(t *testing.T) {
	r := newRig(t)
	r.write("a.yaml", plain("a")+"extra: 1\n")
	r.follow(eventsOnly, ".")
	r.next("a")
	r.replace("b.yaml", plain("b"))
	r.next("a b")
	if n := r.timesLogged(`a.yaml:5: Service default/a: unknown field "extra"`); n != 1 {
		t.Errorf("logged %d times", n)
	}
}

func TestFollowNeedsAGoodStart(t *testing.T) {
	r := newRig(t)
	r.write("a.yaml", "a: [")
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	for path, want := range map[string]string{r.dir: "a.yaml:1:", r.path("missing"): "no such file", "-": "standard input", os.DevNull: "only a regular file"} {
		err := Follow(ctx, []string{path}, zap.NewNop(), func(Set) { t.Errorf("%s was applied", path) })
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", path, err, want)
		}
	}
}

func TestASlowScanIsNoQuietTime(t *testing.T) {
	w, err := newWatcher()
	must(t, err)
	defer w.close()
	synctest.Test(t, func(t *testing.T) {
		applied := 0
		f := follower{log: zap.NewNop(), apply: func(Set) { applied++ }, scanner: newScanner(nil, timing{quiet: time.Second}, w)}
		f.scan(false)
		f.put("a.yaml", nil)
		f.pending.shortened = true
		time.Sleep(time.Minute) // as the rest of the scan may take
		if f.applyChanges(); applied != 0 {
			t.Fatal("a shortened file is applied as soon as the scan ends")
		}
		time.Sleep(time.Second)
		if f.applyChanges(); applied != 1 {
			t.Errorf("it is applied %d times after the quiet time", applied)
		}
	})
}
