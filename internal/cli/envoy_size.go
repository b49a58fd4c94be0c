package cli

import (
	"math"
	"syscall"

	"github.com/portico-proxy/portico/internal/app"
)

func declareEnvoySize(f *Flags, o *app.Options) {
	f.Section("Envoy's size")
	Value(f, &o.Plan.Envoy.Memory, "envoy-memory", "", OrNone(func(text string) (int64, error) {
		bytes, err := ParseBytes(text)
		return int64(bytes), err
	}), "SIZE: Each Envoy's memory limit, such as 1Gi. It turns on the budgets and the smaller buffers. Adding or removing it closes open connections.")
	Value(f, &o.Plan.Envoy.Workers, "envoy-workers", "2", func(text string) (int, error) {
		workers, err := ParseCount(text)
		return int(min(workers, math.MaxUint16)), err
	}, "COUNT: Each Envoy's --concurrency, for the budgets.")
}

// DeclareDescriptors adds the flag for Envoy's limit on file descriptors. Its default is
// this process's hard limit: containers get theirs from the runtime, and Envoy uses it all.
func DeclareDescriptors(f *Flags, descriptors *uint32, use string) {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) == nil {
		*descriptors = uint32(min(limit.Max, math.MaxUint32))
	}
	Value(f, descriptors, "envoy-descriptors", "", ParseCount, "COUNT: Envoy's limit on open files. "+use)
}
