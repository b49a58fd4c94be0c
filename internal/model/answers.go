package model

// Answers is what one process's Envoys have said of their configuration. The
// numbers are those of its xDS updates, and mean nothing to another process.
type Answers struct {
	Envoys int // how many are connected
	// Published is the latest update. Least is the latest that every Envoy has
	// answered, and Most the latest that some Envoy has.
	Published, Least, Most uint64
	// Refused has a shared listener's refusal under each Service that is on it.
	Refused map[Name][]Refusal
}

// Refusal is an Envoy's refusal of a resource that a Service needs.
type Refusal struct {
	Listener string // the resource's name
	Port     Port   // zero if the resource is not a listener
	Message  string // in Envoy's words
}
