package model

import (
	"slices"
	"strings"
	"time"
)

// The three times that a Service's status depends on.
const (
	// SettleTime is how long a change may take to reach every replica's Envoy, and
	// a NACK of it to reach the leader.
	SettleTime = 3 * time.Second
	// RenewInterval is how often a replica renews its Lease.
	RenewInterval = 5 * time.Second
	// LeaseDuration is how long a Lease lasts after its reader saw it change. It
	// is also how long a restart of Portico or Envoy may take.
	LeaseDuration = 15 * time.Second
)

// AckState is what one process's Envoys have ACKed and NACKed. The numbers are
// those of its xDS updates, and mean nothing to another process.
type AckState struct {
	Envoys int // how many are connected
	// Published is the latest update. ByAll is the latest that every Envoy has
	// ACKed or NACKed, and ByAny the latest that at least one has.
	Published, ByAll, ByAny uint64
	// Rejected is as in Report.
	Rejected map[string]Rejection
}

// Report is what a replica says of its Envoys. Its JSON form is stored in the
// replica's Lease, where replicas of other versions read it.
type Report struct {
	Node   string       `json:"node,omitempty"`
	Envoys int          `json:"envoys"`
	State  ReplicaState `json:"state"`
	// Age is how old the configuration is that the Envoys have responded to. It is
	// set with InStep, for a leader of the first release.
	Age time.Duration `json:"age,omitempty"`
	// Stopping is set from SIGTERM on.
	Stopping bool `json:"stopping,omitempty"`
	// Rejected has the NACKs, by namespace/name of a Service, or by the name of a
	// listener that belongs to no one Service.
	Rejected map[string]Rejection `json:"refused,omitempty"`
	// Partial is set when Rejected had too many entries to store.
	Partial bool `json:"partial,omitempty"`
	Traffic
}

// ReplicaState says whether a replica's Envoys follow its configuration.
type ReplicaState string

// The states of a replica.
const (
	// InStep: there are Envoys, and all have ACKed or NACKed the configuration of
	// at most SettleTime ago.
	InStep ReplicaState = "InStep"
	// Settling: not in step, for less than LeaseDuration, as during a restart.
	Settling ReplicaState = "Settling"
	// Behind: an Envoy is connected, and has been out of step for longer.
	Behind ReplicaState = "Behind"
	// NoEnvoy: none has been connected for longer.
	NoEnvoy ReplicaState = "NoEnvoy"
)

// Rejection is what Envoy NACKed of one Service or fixed listener.
type Rejection struct {
	// Ports are those of the rejected listeners, sorted. Without any, something
	// was rejected that every port may need, such as a cluster.
	Ports []Port `json:"ports,omitempty"`
	Why   string `json:"why"` // in Envoy's words
}

// MaxRejectedPorts is how many of a Rejection's ports are stored in a Lease. A
// list of that length may therefore be incomplete.
const MaxRejectedPorts = 16

// Equal reports whether two Rejections say the same.
func (r Rejection) Equal(other Rejection) bool {
	return r.Why == other.Why && slices.Equal(r.Ports, other.Ports)
}

// PermissionDenied reports whether the kernel did not allow Envoy to bind.
func (r Rejection) PermissionDenied() bool { return strings.Contains(r.Why, "Permission denied") }
