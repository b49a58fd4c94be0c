package main

import (
	"github.com/KimMachineGun/automemlimit/memlimit"
	"go.uber.org/zap"
)

// memoryShare is how much of the cgroup's limit Go aims to stay under. The rest
// is for the program's code and the kernel's socket buffers, which are charged
// to the same cgroup and are much of a limit as small as 48Mi.
const memoryShare = 0.75

// limitMemory makes the collector work harder before the kernel would kill the
// process. It does nothing if GOMEMLIMIT is set or the cgroup has no limit.
func limitMemory(log *zap.Logger) {
	limit, err := memlimit.Set(memlimit.WithRatio(memoryShare))
	log.Debug("Go's memory limit", zap.Int64("bytes", limit), zap.Error(err))
}
