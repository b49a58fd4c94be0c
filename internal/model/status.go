package model

import (
	"net/netip"
	"slices"
)

// ConditionType is the part of a condition's type that follows the
// installation's name and a slash.
type ConditionType string

// The conditions that Portico keeps on a Service.
const (
	Exposed    ConditionType = "Exposed"
	Degraded   ConditionType = "Degraded"
	Address    ConditionType = "Address"
	Claims     ConditionType = "Claims"
	PoolMember ConditionType = "PoolMember"
	Remotes    ConditionType = "Remotes"
	Active     ConditionType = "Active"
	// InheritedRanges lists the client ranges that a Service has from its Namespace or from -default.
	InheritedRanges ConditionType = "InheritedRanges"
)

// ConditionTypes lists them all.
var ConditionTypes = []ConditionType{Exposed, Degraded, Address, Claims, PoolMember, Remotes, Active, InheritedRanges}

// MaxMessage is the longest message that the API takes in a condition.
const MaxMessage = 32768

// Condition is one of Portico's conditions, without its timestamp.
type Condition struct {
	Type    ConditionType `json:"type"`
	True    bool          `json:"status"`
	Reason  Reason        `json:"reason"`
	Message string        `json:"message"`
}

// Conditions is a set of conditions, one of each type at most.
type Conditions []Condition

// Get finds the condition of a type.
func (c Conditions) Get(t ConditionType) (Condition, bool) {
	i := slices.IndexFunc(c, func(c Condition) bool { return c.Type == t })
	if i < 0 {
		return Condition{}, false
	}
	return c[i], true
}

// Status is the part of a Service's status that Portico reads and writes.
type Status struct {
	Conditions Conditions
	Ingress    []Ingress
}

// Equal ignores the order of conditions.
func (s Status) Equal(other Status) bool {
	return len(s.Conditions) == len(other.Conditions) && slices.EqualFunc(s.Ingress, other.Ingress, Ingress.Equal) &&
		!slices.ContainsFunc(s.Conditions, func(c Condition) bool { return !slices.Contains(other.Conditions, c) })
}

// Ingress is one entry of status.loadBalancer.ingress.
type Ingress struct {
	IP       netip.Addr // invalid when there is only a Hostname
	Hostname string
	Proxy    bool // ipMode is Proxy
	Ports    []Port
}

// Host returns the entry's address, or else its name.
func (in Ingress) Host() string {
	if in.IP.IsValid() {
		return in.IP.String()
	}
	return in.Hostname
}

// Equal reports whether two entries say the same.
func (in Ingress) Equal(other Ingress) bool {
	return in.IP == other.IP && in.Hostname == other.Hostname && in.Proxy == other.Proxy && slices.Equal(in.Ports, other.Ports)
}
