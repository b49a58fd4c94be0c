//go:build !linux

package manifest

import "time"

// writers sees none: only Linux tells when a writer closes its file.
type writers struct{}

func newWriters(time.Duration) (*writers, error) { return &writers{}, nil }

func (*writers) close()                         {}
func (*writers) watch(map[string]bool)          {}
func (*writers) writing(string, time.Time) bool { return false }
