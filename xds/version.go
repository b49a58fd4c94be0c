package xds

import (
	"fmt"
	"time"
)

// step is how far a change moves the version.
type step int

const (
	none  step = iota
	patch      // endpoints alone
	minor      // any other change that closes no port
	major      // a listener is gone
)

// stepOf compares two versions of a resource, where nil means absent.
func stepOf(k kind, before, after *entry) step {
	both := before != nil && after != nil
	switch {
	case before == after, both && before.hash == after.hash:
		return none
	case k == endpoints, both && before.settings == after.settings:
		return patch
	case k == listeners && after == nil:
		return major
	default:
		return minor
	}
}

// version is a semantic version. The numbers start again with the process;
// the sum keeps a new process from giving an old version to other content.
type version struct {
	major, minor, patch uint64
	sum                 uint32 // of the hashes of all resources
}

func (v *version) advance(s step) {
	switch s {
	case major:
		v.major, v.minor, v.patch = v.major+1, 0, 0
	case minor:
		v.minor, v.patch = v.minor+1, 0
	case patch:
		v.patch++
	case none:
	}
}

func (v *version) String() string {
	return fmt.Sprintf("%d.%d.%d+%08x", v.major, v.minor, v.patch, v.sum)
}

// mark names the earliest update that a client has yet to answer. The zero
// mark names none.
type mark struct {
	sequence uint64
	before   string    // the version that the update replaced
	at       time.Time // of the event behind it; zero if the client is only catching up
}

// beginning is the mark of a client that has answered nothing.
var beginning = mark{sequence: 1}

func earlier(a, b mark) mark {
	if a.sequence == 0 || (b.sequence != 0 && b.sequence < a.sequence) {
		return b
	}
	return a
}
