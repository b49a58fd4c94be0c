package model

import (
	"fmt"
	"net/netip"
)

// Election is the state of a Service's choice of its active pod.
type Election struct {
	// Revision is the resourceVersion of the Lease that the plan read, or empty
	// if there was none.
	Revision string
	// Active is the pod that the Lease names.
	Active string
	// Proposal is what the Lease should say, or nil if it says so already.
	// Nothing routes by it until it comes back from the Lease.
	Proposal *Record
	// ActiveMissing asks for a short wait before the Proposal is written, because
	// the active pod is in no EndpointSlice and may only be moving between two.
	ActiveMissing bool
}

// Record is what an election's Lease stores. Its JSON form is a stored format.
type Record struct {
	Service string     `json:"service"` // namespace/name
	UID     string     `json:"uid"`
	Active  PodTargets `json:"active"`
	// Former were active before, the latest first. They are disconnected until
	// they are elected again.
	Former []PodTargets `json:"deposed,omitempty"`
}

// PodTargets is a pod as it was when it was active.
type PodTargets struct {
	Pod string `json:"pod"`
	// Targets has the pod's address for each Service port, by the port's name.
	Targets map[string]netip.AddrPort `json:"targets"`
}

const (
	// ElectionLabel is on an election's Lease; its value is the installation's name.
	ElectionLabel = "portico/election"
	// RecordAnnotation holds the Record.
	RecordAnnotation = "portico/record"
)

// ActiveMessage starts the message of an Active condition that is true.
func ActiveMessage(pod string, standbys int) string {
	switch standbys {
	case 0: // as always where the selector matches only the primary
		return pod + " is active"
	case 1:
		return pod + " is active, with 1 standby"
	}
	return fmt.Sprintf("%s is active, with %d standbys", pod, standbys)
}
