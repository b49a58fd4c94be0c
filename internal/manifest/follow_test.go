package manifest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	corev1 "k8s.io/api/core/v1"
)

const patience = 30 * time.Second

// brisk never polls, so that what a test sees was brought by an event.
var brisk = pace{settle: 5 * time.Millisecond, poll: time.Hour, doubt: 20 * time.Millisecond, starved: time.Hour, writer: time.Hour}

// wary never lets a loss through.
var wary = pace{settle: brisk.settle, poll: time.Hour, doubt: time.Hour, starved: time.Hour, writer: time.Hour}

type rig struct {
	*testing.T
	dir   string
	sets  chan Set
	logs  *observer.ObservedLogs
	ticks int
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	return &rig{T: t, dir: t.TempDir(), sets: make(chan Set, 1000)}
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

func (r *rig) follow(p pace, name string) {
	core, logs := observer.New(zap.InfoLevel)
	r.logs = logs
	done := make(chan error, 1)
	go func() {
		done <- follow(r.Context(), []string{r.path(name)}, zap.New(core), func(s Set) { r.sets <- s }, p)
	}()
	r.Cleanup(func() { must(r.T, <-done) })
}

// next requires that the very next Set has these objects.
func (r *rig) next(want string) Set {
	r.Helper()
	select {
	case set := <-r.sets:
		if got := names(set); got != want || len(set.Faults) > 0 {
			r.Fatalf("got %q %v, want %q", got, set.Faults, want)
		}
		return set
	case <-time.After(patience):
		r.Fatalf("no Set with %q; logged: %v", want, r.logs.All())
		return Set{}
	}
}

func (r *rig) timesLogged(text string) int {
	return r.logs.Filter(func(e observer.LoggedEntry) bool { return strings.Contains(fmt.Sprint(e.ContextMap()), text) }).Len()
}

func (r *rig) awaitLog(text string) {
	r.Helper()
	for deadline := time.Now().Add(patience); r.timesLogged(text) == 0; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("%q is not in %v", text, r.logs.All())
		}
	}
}

// awaitLook returns when the folder has been read again, known by a new broken file's error.
func (r *rig) awaitLook() {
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
	r.follow(brisk, ".")
	first := r.next("a b")

	r.write("b.yaml", plain("c"))
	if second := r.next("a c"); second.Objects[0] != first.Objects[0] {
		t.Error("an unchanged file was parsed again")
	}
	r.write("a.yaml", plain("a")) // no change, no Set
	r.awaitLook()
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

func TestFollowNamedFile(t *testing.T) {
	r := newRig(t)
	r.write("a.yaml", plain("a"))
	r.follow(brisk, "a.yaml")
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
			r.follow(brisk, followed)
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
	polling := brisk
	polling.poll = 20 * time.Millisecond
	r.follow(polling, "current/etc")
	r.next("a")
	r.link("current", "two")
	r.next("b")
}

func TestFollowKeepsLastGoodState(t *testing.T) {
	const whole = "apiVersion: v1\nkind: Service\nmetadata:\n  name: a\nspec:\n  ports:\n  - port: 5432\n"
	for name, c := range map[string]struct{ text, logged string }{
		"broken":               {"a: 1\nb: [", "a.yaml:2: not valid YAML"},
		"empty":                {"", "a.yaml:1: is empty"},
		"cut within a line":    {strings.TrimSuffix(whole, "32\n"), "a.yaml:7: the file seems cut short"},
		"cut within an object": {strings.TrimSuffix(whole, "  - port: 5432\n"), "a.yaml:7: the file seems cut short"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.write("a.yaml", whole)
			r.follow(brisk, ".")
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

func TestFollowWaitsForTheWriterToClose(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells of a close")
	}
	r := newRig(t)
	r.write("a.yaml", documents(plain("a"), plain("b")))
	r.follow(brisk, ".")
	r.next("a b")
	f, err := os.Create(r.path("a.yaml"))
	must(t, err)
	_, err = f.WriteString(plain("a") + "---\n")
	must(t, err)
	// Or else the file's youth alone would keep it from being read.
	must(t, os.Chtimes(f.Name(), time.Unix(1, 0), time.Unix(1, 0)))
	r.replace("z.yaml", plain("z"))
	r.next("a b z")
	_, err = f.WriteString(plain("c"))
	must(t, err)
	must(t, f.Close())
	r.next("a c z")
}

func TestFollowHidesAPassingLoss(t *testing.T) {
	r := newRig(t)
	r.write("a.yaml", plain("a"))
	r.follow(wary, ".")
	r.next("a")

	r.rename("a.yaml", "a.yaml~") // as vim saves
	r.awaitLook()
	r.replace("a.yaml", plain("a"))
	r.next("a")

	r.replace("b.yaml", plain("a")) // a move, during which it is defined twice
	r.awaitLook()
	must(t, os.Remove(r.path("a.yaml")))
	r.next("a")
}

func TestFollowLogsAWarningOnce(t *testing.T) {
	r := newRig(t)
	r.write("a.yaml", plain("a")+"extra: 1\n")
	r.follow(brisk, ".")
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
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for path, want := range map[string]string{r.dir: "a.yaml:1:", r.path("missing"): "no such file", "-": "standard input", os.DevNull: "only a regular file"} {
		err := Follow(ctx, []string{path}, zap.NewNop(), func(Set) { t.Errorf("%s was applied", path) })
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", path, err, want)
		}
	}
}
