package model

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Reason is the reason of a condition or an Event.
type Reason string

// The reasons of the Exposed condition. Only Serving makes it true.
const (
	Serving             Reason = "Serving"
	Pending             Reason = "Pending"
	NoReadyEndpoints    Reason = "NoReadyEndpoints"
	InvalidAnnotation   Reason = "InvalidAnnotation"
	NotNodePort         Reason = "NotNodePort"
	ModeDisabled        Reason = "ModeDisabled"
	PortInUse           Reason = "PortInUse"
	PortReserved        Reason = "PortReserved"
	NoFreePort          Reason = "NoFreePort"
	HostnameInUse       Reason = "HostnameInUse"
	InvalidSecret       Reason = "InvalidSecret"
	UnsupportedProtocol Reason = "UnsupportedProtocol"
	NotAllowed          Reason = "NotAllowed" // of PoolMember too
	OverBudget          Reason = "OverBudget"
	BindFailed          Reason = "BindFailed"
	FrontFull           Reason = "FrontFull"
	FrontFailed         Reason = "FrontFailed"
	NoHealthyEndpoints  Reason = "NoHealthyEndpoints"
	NoProxy             Reason = "NoProxy"
)

// The reasons of the Degraded condition.
const (
	ConnectFailed    Reason = "ConnectFailed"
	ConnectTimeout   Reason = "ConnectTimeout"
	AtLimit          Reason = "AtLimit"
	DatagramsDropped Reason = "DatagramsDropped"
	ProxyOverloaded  Reason = "ProxyOverloaded"
)

// The reasons of the other conditions.
const (
	ClaimsHeld Reason = "Held"
	Published  Reason = "Published"

	RangesListed  Reason = "Listed"
	TooManyRanges Reason = "TooManyToList"

	Joined       Reason = "Joined"
	PortMismatch Reason = "PortMismatch"

	Synced         Reason = "Synced"
	Stale          Reason = "Stale"
	Expired        Reason = "Expired"
	NotExported    Reason = "NotExported"
	UnknownCluster Reason = "UnknownCluster"

	Elected       Reason = "Elected"
	Probed        Reason = "Probed"
	NoEligiblePod Reason = "NoEligiblePod"
	Ambiguous     Reason = "Ambiguous"
)

// The reasons that only warnings have.
const (
	UnknownAnnotation  Reason = "UnknownAnnotation"
	SettingIgnored     Reason = "SettingIgnored"
	RangesBypassable   Reason = "RangesBypassable"
	NodePortCaptured   Reason = "NodePortCaptured"
	PodWithoutPort     Reason = "PodWithoutPort"
	CompanionRefused   Reason = "CompanionRefused"
	NoFrontAddress     Reason = "NoFrontAddress"
	LookupFailed       Reason = "LookupFailed"
	ClientsDenied      Reason = "ClientsDenied"
	ConnectionsClosing Reason = "ConnectionsClosing"
	DNSBypassesProxy   Reason = "DNSBypassesProxy"
)

// The reasons of the warnings about TLS.
const (
	CertificateExpiring Reason = "CertificateExpiring"
	HostnameNotCovered  Reason = "HostnameNotCovered"
	TLSBypassable       Reason = "TLSBypassable"
)

// Problem is a user's mistake, or something else that keeps a Service from
// being served as asked. The condition, the Event, the log and explain all
// print the same Problem.
type Problem struct {
	Reason Reason `json:"reason"`
	// Message is one line that names the cause and says what to do next. It
	// holds no count of pods, so that it does not change as pods come and go.
	Message string `json:"message"`
	// Warning is set when traffic flows all the same.
	Warning bool `json:"warning"`
	// Field is what to edit: the key of an annotation or a label, or a field such as
	// "spec.externalIPs". It is empty for whatever exposes the Service.
	Field string `json:"-"`
}

// At sets the Field.
func (p *Problem) At(field string) { p.Field = field }

// Problems is a list that is being put together.
type Problems []Problem

// Add formats a Problem as one printable line, and returns its place in the list. No
// argument is trusted: in a file, even a Service's type may hold anything.
func (ps *Problems) Add(reason Reason, format string, args ...any) *Problem {
	*ps = append(*ps, Problem{Reason: reason, Message: Text(fmt.Sprintf(format, args...), MaxMessage)})
	return &(*ps)[len(*ps)-1]
}

// Warn is Add for a warning.
func (ps *Problems) Warn(reason Reason, format string, args ...any) *Problem {
	p := ps.Add(reason, format, args...)
	p.Warning = true
	return p
}

// Blocks reports whether the problem keeps a Service from being served as it
// asks. A lack of endpoints or of Envoys does not: the port waits for them.
func (p Problem) Blocks() bool {
	return !p.Warning && p.Reason != NoReadyEndpoints && p.Reason != NoHealthyEndpoints && p.Reason != NoProxy
}

// maxQuoted is how much of a user's text a message repeats.
const maxQuoted = 120

// Quote makes a user's text safe to repeat in a message.
func Quote(s string) string { return strconv.Quote(cut(s, maxQuoted)) }

// Text makes s one printable line of at most limit bytes.
func Text(s string, limit int) string {
	return cut(strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, s), limit)
}

func cut(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	const ellipsis = "..."
	end := max(limit-len(ellipsis), 0)
	for end > 0 && !utf8.RuneStart(s[end]) {
		end--
	}
	return s[:end] + ellipsis
}
