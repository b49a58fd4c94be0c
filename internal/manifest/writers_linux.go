package manifest

import (
	"bytes"
	"encoding/binary"
	"maps"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// writers knows which files have been written to and not yet closed. fsnotify does
// not pass on a close, so this has an inotify queue of its own, read when asked.
type writers struct {
	fd       int
	patience time.Duration
	folders  map[int]string       // by watch descriptor
	open     map[string]time.Time // when the last write was noticed
	buffer   [4096]byte
}

func newWriters(patience time.Duration) (*writers, error) {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return &writers{fd: fd, patience: patience, open: map[string]time.Time{}}, nil
}

func (w *writers) close() { _ = unix.Close(w.fd) }

// watch sets the folders. In one that cannot be watched, no writer is ever seen.
func (w *writers) watch(folders map[string]bool) {
	now := time.Now()
	w.drain(now)
	maps.DeleteFunc(w.open, func(_ string, written time.Time) bool { return now.Sub(written) > w.patience })

	const events = unix.IN_MODIFY | unix.IN_CLOSE_WRITE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_EXCL_UNLINK
	old := w.folders
	w.folders = make(map[int]string, len(folders))
	for folder := range folders {
		if wd, err := unix.InotifyAddWatch(w.fd, folder, events); err == nil {
			w.folders[wd] = folder
			delete(old, wd)
		}
	}
	for wd := range old {
		_, _ = unix.InotifyRmWatch(w.fd, uint32(wd)) // it fails if the folder is gone
	}
}

// writing reports whether a writer has the file open, and has not been silent too long.
func (w *writers) writing(target string, now time.Time) bool {
	w.drain(now)
	written, ok := w.open[target]
	return ok && now.Sub(written) <= w.patience
}

func (w *writers) drain(now time.Time) {
	for {
		n, err := unix.Read(w.fd, w.buffer[:])
		if err != nil || n <= 0 {
			return
		}
		for rest := w.buffer[:n]; len(rest) > 0; {
			var event unix.InotifyEvent
			header, err := binary.Decode(rest, binary.NativeEndian, &event)
			if err != nil {
				return
			}
			end := header + int(event.Len)
			path := filepath.Join(w.folders[int(event.Wd)], string(bytes.TrimRight(rest[header:end], "\x00")))
			rest = rest[end:]
			switch {
			case event.Mask&unix.IN_Q_OVERFLOW != 0: // a close may be among the lost
				clear(w.open)
			case event.Mask&unix.IN_MODIFY != 0:
				w.open[path] = now
			default:
				delete(w.open, path)
			}
		}
	}
}
