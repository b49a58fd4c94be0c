package model

import "slices"

// PlaceholderPort keeps a front Service valid while nothing is exposed: the
// API refuses a Service without ports. No Service may listen on it over TCP.
const PlaceholderPort = 9

// Front is a front Service as the plan saw it.
type Front struct {
	Service Name
	// ResourceVersion lets a writer make sure that the plan is at least as new
	// as the object that it is about to change.
	ResourceVersion string
	// Ports are those of spec.ports, but for those of a protocol that the front does
	// not carry. They are the record of which front has which port.
	Ports map[Port]FrontPort

	FrontSettings
	Placeholder Port
	Pinned      []Port
	// Invalid says what is wrong with its annotations. Portico then leaves it as it is.
	Invalid string
	// InvalidKey is the annotation that Invalid is about.
	InvalidKey string
	Refusal    FrontRefusal

	// LoadBalancer is set for that type, and Hosts are the addresses and names in its status.
	LoadBalancer bool
	Hosts        []string
}

// FrontSettings are the limits that a front's annotations declare.
type FrontSettings struct {
	MaxPorts  int        // zero for no limit
	Protocols []Protocol // nil for both
}

// Declared reports whether there is any limit.
func (s FrontSettings) Declared() bool { return s.MaxPorts > 0 || s.Protocols != nil }

// Carries reports whether the front takes ports of a protocol.
func (s FrontSettings) Carries(p Protocol) bool {
	return s.Protocols == nil || slices.Contains(s.Protocols, p)
}

// FrontPort is the state of one entry of a front's spec.ports.
type FrontPort struct {
	// Error is what the load balancer reports for it, in the provider's words.
	Error string
	// Unlisted is set if the load balancer lists the ports that it serves, and not this one.
	Unlisted bool
	// PastLimit is set for the entries after the first MaxPorts.
	PastLimit bool
}

// FrontRefusal records that the API server did not let a front grow. It is stored on
// the front, so that every replica gives the same status. Its JSON form is a stored format.
type FrontRefusal struct {
	// Ports is the number of entries that was too many. Zero means that none was.
	Ports int      `json:"ports"`
	Cause Shortage `json:"cause"`
}

// Shortage is what has run out.
type Shortage string

// The shortages.
const (
	NodePortShortage Shortage = "nodePorts"
	QuotaShortage    Shortage = "quota"
)

// Allows reports whether a front may have so many entries, as far as is known.
func (r FrontRefusal) Allows(entries int) bool { return r.Ports == 0 || entries < r.Ports }

// Owns reports whether the front has a port whatever is exposed.
func (f *Front) Owns(p Port) bool { return p == f.Placeholder || slices.Contains(f.Pinned, p) }

// FrontOf returns the front through which clients reach a port, or nil. If several
// have it, that is the first on which it is an ordinary entry within the limit.
func FrontOf(fronts []*Front, port Port) *Front {
	var fallback *Front
	for _, f := range fronts {
		switch entry, has := f.Ports[port]; {
		case !has:
		case !entry.PastLimit && !f.Owns(port):
			return f
		case fallback == nil:
			fallback = f
		}
	}
	return fallback
}
