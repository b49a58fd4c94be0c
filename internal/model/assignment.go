package model

import "strconv"

// Assignment gives a number to one port of a Service. Each is in a Lease of its own,
// which is named after the number and never changes. Its JSON form is a stored format.
type Assignment struct {
	Number      uint16 `json:"number"`
	Service     string `json:"service"` // namespace/name
	ServicePort uint16 `json:"servicePort"`
	// Protocols are those that the Service port had at the time.
	Protocols []Protocol `json:"protocols"`
}

// AssignmentLabel is on an Assignment's Lease; its value is the installation's name.
// RecordAnnotation holds the Assignment.
const AssignmentLabel = "portico/assigned-port"

// LeaseName returns the name of the Lease. The API server lets only one have it, so a
// number is given out once.
func (a Assignment) LeaseName(installation string) string {
	return installation + "-port-" + strconv.Itoa(int(a.Number))
}
