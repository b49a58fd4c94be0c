// Package model holds the plain values that pass between Portico's stages: what
// the planner decided for a Service, and what the Service says about itself.
//
// It uses the standard library only, does no I/O and reads no clock. A value is
// never changed once it has been handed on, so stages share values freely.
package model

import (
	"cmp"
	"strconv"
	"strings"
)

// Name identifies a Service within a cluster.
type Name struct {
	Namespace, Name string
}

// ParseName reads "namespace/name". It checks the shape, not the characters.
func ParseName(s string) (Name, bool) {
	namespace, name, _ := strings.Cut(s, "/")
	return Name{namespace, name}, namespace != "" && name != "" && !strings.Contains(name, "/")
}

func (n Name) String() string { return n.Namespace + "/" + n.Name }

// Compare orders names by namespace, then by name.
func (n Name) Compare(other Name) int {
	return cmp.Or(cmp.Compare(n.Namespace, other.Namespace), cmp.Compare(n.Name, other.Name))
}

// Protocol is a transport protocol, spelt as the Kubernetes API spells it.
type Protocol string

// The protocols that Envoy can carry.
const (
	TCP Protocol = "TCP"
	UDP Protocol = "UDP"
)

// Port is a port number of one protocol.
type Port struct {
	Number   uint16
	Protocol Protocol
}

// String gives the form that users write, such as "53/udp".
func (p Port) String() string {
	return strconv.Itoa(int(p.Number)) + "/" + strings.ToLower(string(p.Protocol))
}

// MarshalText gives the form of String.
func (p Port) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText reads the form of String.
func (p *Port) UnmarshalText(text []byte) error {
	number, protocol, _ := strings.Cut(string(text), "/")
	n, err := strconv.ParseUint(number, 10, 16)
	*p = Port{Number: uint16(n), Protocol: Protocol(strings.ToUpper(protocol))}
	return err
}

// Compare orders ports by number, then by protocol.
func (p Port) Compare(other Port) int {
	return cmp.Or(cmp.Compare(p.Number, other.Number), cmp.Compare(p.Protocol, other.Protocol))
}

// ServicePort is one entry of a Service's spec.ports.
type ServicePort struct {
	Name string // empty for the unnamed port
	Port Port
}
