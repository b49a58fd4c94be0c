package app

import (
	"os"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"go.uber.org/zap"
)

// memoryShare is how much of the cgroup's limit Go aims to stay under. The rest
// is for the program's code and the kernel's socket buffers, which are charged
// to the same cgroup and are much of a limit as small as 48Mi.
const memoryShare = 0.75

// garbagePercent is how far the heap may outgrow what is live. Go's default of
// 100 suits programs that allocate much. Here a change allocates some tens of
// kilobytes, so collecting more often costs little.
const garbagePercent = 40

// limitMemory keeps the heap small, and makes the collector work harder before
// the kernel would kill the process. GOGC and GOMEMLIMIT override it.
func limitMemory(log *zap.Logger) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(garbagePercent)
	}
	limit, err := memlimit.Set(memlimit.WithRatio(memoryShare))
	log.Debug("Go's memory limit", zap.Int64("bytes", limit), zap.Error(err))
}
