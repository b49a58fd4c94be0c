package manifest

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"maps"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// writerTimeout is how long a silent writer may keep its file from being read.
const writerTimeout = time.Minute

// watcher knows which files have changed, and which a writer has not yet closed. It
// uses inotify directly because fsnotify does not report a close.
type watcher struct {
	fd        int
	folders   map[int]string       // by watch descriptor
	touched   map[string]bool      // the paths that events have named
	lastWrite map[string]time.Time // of each file that is still open
}

func newWatcher() (*watcher, error) {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	return &watcher{fd: fd, touched: map[string]bool{}, lastWrite: map[string]time.Time{}}, err
}

func (w *watcher) close() { _ = unix.Close(w.fd) }

// watch sets the folders, and returns an error for each that cannot be watched.
func (w *watcher) watch(folders map[string]bool) (errs []error) {
	const events = unix.IN_CREATE | unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_CLOSE_WRITE |
		unix.IN_DELETE | unix.IN_MOVE | unix.IN_MOVE_SELF | unix.IN_EXCL_UNLINK
	w.readEvents()
	old := w.folders
	w.folders = make(map[int]string, len(folders))
	for folder := range folders {
		if wd, err := unix.InotifyAddWatch(w.fd, folder, events); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", folder, err))
		} else {
			w.folders[wd] = folder
			delete(old, wd)
		}
	}
	for wd := range old {
		_, _ = unix.InotifyRmWatch(w.fd, uint32(wd)) // it fails if the folder is gone
	}
	return errs
}

// changes returns the paths that events have named since it was last called, and
// whether a scan is needed.
func (w *watcher) changes() (touched map[string]bool, scan bool) {
	w.readEvents()
	maps.DeleteFunc(w.lastWrite, func(_ string, t time.Time) bool { return time.Since(t) > writerTimeout })
	touched, w.touched = w.touched, map[string]bool{}
	return touched, len(touched) > 0
}

func (w *watcher) isOpen(path string) bool {
	w.readEvents()
	return !w.lastWrite[path].IsZero()
}

func (w *watcher) readEvents() {
	var buffer [4096]byte
	var event unix.InotifyEvent
	for {
		n, err := unix.Read(w.fd, buffer[:])
		if err != nil || n <= 0 {
			return
		}
		for queue := bytes.NewBuffer(buffer[:n]); binary.Read(queue, binary.NativeEndian, &event) == nil; {
			path := filepath.Join(w.folders[int(event.Wd)], unix.ByteSliceToString(queue.Next(int(event.Len))))
			w.touched[path] = true
			switch {
			case event.Mask&unix.IN_Q_OVERFLOW != 0: // a close may be among the lost events
				clear(w.lastWrite)
			case event.Mask&unix.IN_MODIFY != 0:
				w.lastWrite[path] = time.Now()
			case event.Mask&unix.IN_ATTRIB == 0:
				delete(w.lastWrite, path)
			}
		}
	}
}
