package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/portico-proxy/portico/e2e/rig"
)

// cpu returns the seconds that processes have run for. The scheduler counts them
// to the nanosecond, where /proc/PID/stat has hundredths.
func cpu(t *testing.T, processes ...*rig.Process) (seconds float64) {
	for _, p := range processes {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", p.PID()))
		if len(threads) == 0 {
			t.Fatalf("%v has ended, or the kernel keeps no schedstat", p.Command)
		}
		for _, path := range threads {
			seconds += numberAfter(path, "") / 1e9
		}
	}
	return seconds
}

// waitIdle waits for a period in which processes use under 5% of a core.
func waitIdle(t *testing.T, period time.Duration, processes ...*rig.Process) {
	for {
		before := cpu(t, processes...)
		time.Sleep(period)
		if cpu(t, processes...)-before < period.Seconds()/20 {
			return
		}
	}
}

// anon returns the bytes of a process's memory that the kernel cannot take back.
func anon(p *rig.Process) float64 { return statusBytes(p.PID(), "RssAnon:") }

// peakRSS also counts the pages of the program's file.
func peakRSS(p *rig.Process) float64 { return statusBytes(p.PID(), "VmHWM:") }

func statusBytes(pid int, label string) float64 {
	return numberAfter(fmt.Sprintf("/proc/%d/status", pid), label) * 1024
}

// watchAnon samples RssAnon, of which the kernel keeps no peak.
func watchAnon(t *testing.T, p *rig.Process) (peak func() float64) {
	var most atomic.Int64
	var watching sync.WaitGroup
	pid := p.PID()
	watching.Go(func() {
		for t.Context().Err() == nil {
			most.Store(max(most.Load(), int64(statusBytes(pid, "RssAnon:"))))
			time.Sleep(10 * time.Millisecond)
		}
	})
	t.Cleanup(watching.Wait)
	return func() float64 { return float64(most.Load()) }
}

// lineAfter returns the rest of the line in which a file of /proc has a label.
// It is empty if the file is gone, as that of an ended thread is.
func lineAfter(path, label string) string {
	text, _ := os.ReadFile(path)
	_, rest, _ := strings.Cut(string(text), label)
	line, _, _ := strings.Cut(rest, "\n")
	return strings.TrimLeft(line, ": \t")
}

func numberAfter(path, label string) (n float64) {
	_, _ = fmt.Sscan(lineAfter(path, label), &n)
	return n
}

// machineCPU returns the seconds that all cores have been busy, or taken by the hypervisor.
func machineCPU() float64 {
	const ticksPerSecond = 100
	var user, nice, system, idle, iowait, irq, softirq, steal float64
	_, _ = fmt.Sscan(lineAfter("/proc/stat", "cpu"), &user, &nice, &system, &idle, &iowait, &irq, &softirq, &steal)
	return (user + nice + system + irq + softirq + steal) / ticksPerSecond
}

// othersCPU is machineCPU without this process and its ended children.
func othersCPU() float64 {
	busy := machineCPU()
	for _, who := range []int{syscall.RUSAGE_SELF, syscall.RUSAGE_CHILDREN} {
		var usage syscall.Rusage
		_ = syscall.Getrusage(who, &usage) // fails only for an unknown who
		busy -= time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
	}
	return busy
}
