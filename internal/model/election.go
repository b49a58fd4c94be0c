package model

import (
	"fmt"
	"net/netip"
	"strings"
)

// Election is the state of a Service's choice of its active pod.
type Election struct {
	// Revision is the resourceVersion of the Lease that the plan read, or empty
	// if there was none.
	Revision string
	// Proposal is what the Lease should say, or nil if it says so already.
	// Nothing routes by it until it comes back from the Lease.
	Proposal *Record
	// Hesitate asks for a short wait before the Proposal is written, because
	// the active pod is missing and may only be moving between slices.
	Hesitate bool
}

// Record is what an election's Lease stores. Its JSON form is a stored format.
type Record struct {
	Service string `json:"service"` // namespace/name
	UID     string `json:"uid"`
	Active  Seat   `json:"active"`
	// Deposed are cut off until they are elected again. The latest is first.
	Deposed []Seat `json:"deposed,omitempty"`
}

// Seat is a pod as it was when it was active.
type Seat struct {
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
	noun := "standbys"
	if standbys == 1 {
		noun = "standby"
	}
	return fmt.Sprintf("%s is active, with %d %s", pod, standbys, noun)
}

// ActivePod returns the pod that an ActiveMessage names, and any other message whole.
func ActivePod(message string) string {
	pod, _, _ := strings.Cut(message, " is active")
	return pod
}
