package xds

import (
	"fmt"
	"time"

	"github.com/Masterminds/semver/v3"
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

// nextVersion returns the version that follows v. The numbers start again with
// the process, so the build metadata is the sum of all resources' hashes: that
// keeps a new process from giving an old version to other content.
func nextVersion(v semver.Version, s step, hashSum uint32) semver.Version {
	switch s {
	case major:
		v = v.IncMajor()
	case minor:
		v = v.IncMinor()
	default:
		v = v.IncPatch()
	}
	return *semver.New(v.Major(), v.Minor(), v.Patch(), "", fmt.Sprintf("%08x", hashSum))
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
