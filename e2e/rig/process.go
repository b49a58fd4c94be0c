package rig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

const (
	raceReport = "WARNING: DATA RACE"
	// logTail is how many lines of each log a failed test prints.
	logTail = 60
	nobody  = 65534
)

// Command describes a process.
type Command struct {
	Path string
	Args []string
	// Name is what the program is told that it is called. The default is Path.
	Name string
	// Env adds to the test's environment, as KEY=value.
	Env        []string
	Dir, Stdin string
	// NotRoot takes all privileges away, as PostgreSQL demands. The process can
	// still use the test's files.
	NotRoot bool
}

func (c Command) String() string {
	return strings.Join(append([]string{filepath.Base(cmp.Or(c.Name, c.Path))}, c.Args...), " ")
}

func (c Command) prepare(ctx context.Context) *exec.Cmd {
	cmd := exec.CommandContext(ctx, c.Path, c.Args...)
	cmd.Args[0], cmd.Dir = cmp.Or(c.Name, c.Path), c.Dir
	// No process may find the user's own cluster. The race detector would sleep
	// for a second at each exit.
	cmd.Env = append(os.Environ(), "KUBECONFIG="+os.DevNull, "KUBERNETES_SERVICE_HOST=", "GORACE=atexit_sleep_ms=0")
	cmd.Env = append(cmd.Env, c.Env...)
	if c.Stdin != "" {
		cmd.Stdin = strings.NewReader(c.Stdin)
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{}
	if c.NotRoot {
		cmd.SysProcAttr = asUser(nobody)
	}
	cmd.SysProcAttr.Setpgid = true
	cmd.WaitDelay = 5 * time.Second
	return cmd
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Run runs a command to its end, whatever its exit code.
func Run(t testing.TB, c Command) Result {
	t.Helper()
	needIsolation(t)
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := c.prepare(ctx)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if exit := new(exec.ExitError); err != nil && (!errors.As(err, &exit) || ctx.Err() != nil) {
		t.Fatalf("%v: %v\n%s%s", c, errors.Join(err, ctx.Err()), &stdout, &stderr)
	}
	if strings.Contains(stderr.String(), raceReport) {
		t.Errorf("%v:\n%s", c, &stderr)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Output runs a program that must succeed, and returns its standard output.
func Output(t testing.TB, path string, args ...string) string {
	t.Helper()
	c := Command{Path: path, Args: args}
	result := Run(t, c)
	if result.Code != 0 {
		t.Fatalf("%v: exit code %d\n%s%s", c, result.Code, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

// Process is a program that runs beside the test. The test fails if it reports
// a data race, or ends without a call of Kill, Term or Wait.
type Process struct {
	// Command may be edited before the next Start.
	Command Command

	t        testing.TB
	logPath  string
	cmd      *exec.Cmd
	ended    chan struct{}
	expected bool // that it ends
}

// Start starts a process, which is killed when the test ends.
func Start(t testing.TB, c Command) *Process {
	t.Helper()
	needIsolation(t)
	p := &Process{Command: c, t: t, logPath: File(t, "log", "")}
	p.Start()
	t.Cleanup(p.finish)
	return p
}

// Start starts the process again after it has ended. Its log continues.
func (p *Process) Start() {
	p.t.Helper()
	if p.Running() {
		p.t.Fatalf("%v is still running", p.Command)
	}
	log, err := os.OpenFile(p.logPath, os.O_WRONLY|os.O_APPEND, 0)
	Must(p.t, err)
	defer func() { _ = log.Close() }()
	cmd, ended := p.Command.prepare(context.Background()), make(chan struct{})
	cmd.Stdout, cmd.Stderr = log, log
	Must(p.t, cmd.Start())
	p.cmd, p.ended, p.expected = cmd, ended, false
	go func() {
		_ = cmd.Wait()
		close(ended)
	}()
}

// Running reports whether the process has not yet ended.
func (p *Process) Running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return p.cmd != nil
	}
}

// PID returns the id of the process, under which /proc has it.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends a signal.
func (p *Process) Signal(s syscall.Signal) {
	p.t.Helper()
	Must(p.t, p.cmd.Process.Signal(s))
}

// Term sends SIGTERM and does not wait.
func (p *Process) Term() {
	p.t.Helper()
	p.expected = true
	p.Signal(syscall.SIGTERM)
}

// Freeze stops the process with its connections open, until Thaw.
func (p *Process) Freeze() { p.t.Helper(); p.Signal(syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (p *Process) Thaw() { p.t.Helper(); p.Signal(syscall.SIGCONT) }

// Wait waits for the process to end, and returns its exit code, or -1 if a
// signal ended it.
func (p *Process) Wait() int {
	p.t.Helper()
	p.expected = true
	select {
	case <-p.ended:
	case <-time.After(Patience):
		p.t.Fatalf("%v did not end", p.Command)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Kill ends the process and its children at once.
func (p *Process) Kill() {
	p.t.Helper()
	if p.Running() {
		_ = syscall.Kill(-p.PID(), syscall.SIGKILL)
	} else if !p.expected {
		p.t.Errorf("%v ended by itself: %v", p.Command, p.cmd.ProcessState)
	}
	p.Wait()
}

// Restart kills the process and starts it again.
func (p *Process) Restart() {
	p.t.Helper()
	p.Kill()
	p.Start()
}

// Log returns all that the process has written to stdout and stderr.
func (p *Process) Log() string {
	p.t.Helper()
	log, err := os.ReadFile(p.logPath)
	Must(p.t, err)
	return string(log)
}

// Lines returns the lines of the log that hold all of the given texts.
func (p *Process) Lines(texts ...string) []string {
	p.t.Helper()
	var lines []string
next:
	for line := range strings.Lines(p.Log()) {
		for _, text := range texts {
			if !strings.Contains(line, text) {
				continue next
			}
		}
		lines = append(lines, line)
	}
	return lines
}

// WaitLog waits for a line that holds all of the given texts, and returns it.
func (p *Process) WaitLog(texts ...string) string {
	p.t.Helper()
	p.await(func() error {
		if len(p.Lines(texts...)) == 0 {
			return fmt.Errorf("no line of the log has %q", texts)
		}
		return nil
	})
	return p.Lines(texts...)[0]
}

// await is Eventually that gives up when the process has ended.
func (p *Process) await(check func() error) {
	p.t.Helper()
	Eventually(p.t, func() error {
		p.t.Helper()
		running := p.Running()
		err := check()
		if err != nil && !running {
			p.t.Fatalf("%v has ended (%v): %v\n%s", p.Command, p.cmd.ProcessState, err, p.tail())
		}
		return err
	})
}

func (p *Process) tail() string {
	lines := p.Lines()
	return strings.Join(lines[max(0, len(lines)-logTail):], "")
}

func (p *Process) finish() {
	p.Kill()
	if _, report, found := strings.Cut(p.Log(), raceReport); found {
		p.t.Errorf("%v: %s%.8000s", p.Command, raceReport, report)
	}
	if p.t.Failed() {
		p.t.Logf("log of %v\n%s", p.Command, p.tail())
	}
}
