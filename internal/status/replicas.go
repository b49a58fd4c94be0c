package status

import (
	"slices"
	"time"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/store"
)

// Replica is one Portico process: this one, or one whose Lease has not expired.
type Replica struct {
	model.Report
	// Self is set for this process. RespondedTo is then the latest xDS update that one
	// of its Envoys has ACKed or NACKed.
	Self        bool
	RespondedTo uint64
	// Alive is set for this process, and for another while its Lease is seen to be
	// renewed on time. Without it, the replica may have died.
	Alive bool
	// NoEnvoySince is set for this process while no Envoy is connected to it.
	NoEnvoySince time.Time
}

// mayHaveEnvoy holds until a replica has been without an Envoy for longer than a restart takes.
func (r Replica) mayHaveEnvoy() bool { return r.State != model.NoEnvoy }

func (d *decision) anyEnvoy() bool { return slices.ContainsFunc(d.Replicas, Replica.mayHaveEnvoy) }

// responded reports whether a replica's Envoy has ACKed or NACKed the Service as
// it is now. For this process that is known exactly. Another numbers its updates
// differently, so it is enough that it is in step and the change has settled.
func (d *decision) responded(r Replica) bool {
	if r.Self {
		return r.Envoys > 0 && r.RespondedTo >= d.Sequence
	}
	// A partial report may have left out the NACK of this Service.
	complete := !r.Partial || d.rejectionsBy(r) != nil
	return r.Alive && !r.Stopping && r.State == model.InStep && complete && d.Sequence != store.Unpublished && d.settled()
}

// rejection is a NACK that concerns a Service.
type rejection struct {
	model.Rejection
	node string
	// stats is set if it is the stats listener's.
	stats bool
}

// mayAffect reports whether a NACK keeps any of these ports from being served.
func (r rejection) mayAffect(ports ...model.Port) bool {
	if len(r.Ports) == 0 || len(r.Ports) == model.MaxRejectedPorts {
		return true // The list does not say which ports are spared.
	}
	return slices.ContainsFunc(ports, func(p model.Port) bool { return slices.Contains(r.Ports, p) })
}

// allNACKsOf returns a replica's NACKs of what the Service uses now: its own
// resources, the shared listeners that it is on, and for an elected Service the
// stats listener, which its health check connects to.
func (d *decision) allNACKsOf(r Replica) []rejection {
	if len(r.Rejected) == 0 {
		return nil
	}
	keys := []string{d.key}
	var ports []model.Port
	for _, f := range d.Frontends {
		if ports = append(ports, f.Port); f.Mode.Shared() && !slices.Contains(keys, f.Name) {
			keys = append(keys, f.Name)
		}
	}
	if d.HasActiveMode(model.Elect, model.Exclusive) {
		keys = append(keys, model.StatsListener)
	}
	var found []rejection
	for _, key := range keys {
		nack, rejected := r.Rejected[key]
		if each := (rejection{nack, r.Node, key == model.StatsListener}); rejected && each.mayAffect(ports...) {
			found = append(found, each)
		}
	}
	return found
}

// rejectionsBy returns those NACKs if they count. The NACK of a replica that is stopping,
// or may be dead, stays in a condition that is false already. It cannot make one false.
func (d *decision) rejectionsBy(r Replica) []rejection {
	if r.Self || r.Alive && !r.Stopping || d.current.Reason == model.BindFailed || slices.ContainsFunc(d.Problems, model.Problem.Blocks) {
		return d.allNACKsOf(r)
	}
	return nil
}

func anyAffects(rejections []rejection, ports ...model.Port) bool {
	return slices.ContainsFunc(rejections, func(r rejection) bool { return r.mayAffect(ports...) })
}
