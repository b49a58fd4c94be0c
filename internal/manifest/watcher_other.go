//go:build !linux

package manifest

// watcher has no events outside Linux, so it asks for a scan at every tick.
type watcher struct{}

func newWatcher() (*watcher, error) { return &watcher{}, nil }

func (*watcher) close()                           {}
func (*watcher) watch(map[string]bool) []error    { return nil }
func (*watcher) changes() (map[string]bool, bool) { return nil, true }
func (*watcher) isOpen(string) bool               { return false }
