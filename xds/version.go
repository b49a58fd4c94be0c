package xds

import (
	"fmt"
	"time"

	"github.com/Masterminds/semver/v3"
)

// bump is how far a change moves the version.
type bump int

const (
	none  bump = iota
	patch      // endpoints alone
	minor      // any other change that closes no port
	major      // a listener is gone
)

// bumpFor compares two versions of a resource, where nil means absent.
func bumpFor(k kind, before, after *entry) bump {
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
func nextVersion(v semver.Version, size bump, hashSum uint32) semver.Version {
	switch size {
	case major:
		v = v.IncMajor()
	case minor:
		v = v.IncMinor()
	default:
		v = v.IncPatch()
	}
	return *semver.New(v.Major(), v.Minor(), v.Patch(), "", fmt.Sprintf("%08x", hashSum))
}

// updateRef refers to the oldest update that a client has yet to ACK or NACK. The
// zero value refers to none.
type updateRef struct {
	sequence        uint64
	previousVersion string    // the version that the update replaced
	eventTime       time.Time // zero if the client is only catching up
}

// firstUpdate is the updateRef of a client that has ACKed nothing.
var firstUpdate = updateRef{sequence: 1}

func olderUpdate(a, b updateRef) updateRef {
	if a.sequence == 0 || (b.sequence != 0 && b.sequence < a.sequence) {
		return b
	}
	return a
}
