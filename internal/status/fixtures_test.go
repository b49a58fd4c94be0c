package status

import (
	"net/netip"
	"time"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/store"
)

var (
	start = time.Unix(1_000_000, 0)
	db    = model.Name{Namespace: "ns", Name: "db"}
)

func tcp(number uint16) model.Port { return model.Port{Number: number, Protocol: model.TCP} }

func endpoint(pod, address string) model.Endpoint {
	return model.Endpoint{Address: netip.MustParseAddrPort(address), Origin: model.Origin{Service: db, Pod: pod}}
}

// input is a Service with one ready pod behind some ports. It last changed in
// update 5, a minute ago.
func input(mode model.Mode, ports ...uint16) Input {
	o := &model.Outcome{Service: db, UID: "uid", Exposing: true,
		Backends: []model.Backend{{Name: "b", Endpoints: []model.Endpoint{endpoint("db-0", "10.0.0.1:80")}}}}
	for _, port := range ports {
		o.Frontends = append(o.Frontends, model.Frontend{Mode: mode, Port: tcp(port), Routes: []model.Route{{Backend: "b"}}})
	}
	return Input{Entry: store.Entry{Outcome: o, Sequence: 5, Since: start}, Now: start.Add(time.Minute)}
}

func inState(node string, state model.ReplicaState) Replica {
	return Replica{Report: model.Report{Node: node, State: state}, Alive: true}
}

func inStep(node string) Replica   { return inState(node, model.InStep) }
func settling(node string) Replica { return inState(node, model.Settling) }

// self is this process, whose Envoy has responded up to an update.
func self(node string, acked uint64) Replica {
	r := inStep(node)
	r.Self, r.Envoys, r.RespondedTo = true, 1, acked
	return r
}

func stopping(r Replica) Replica {
	r.Stopping = true
	return r
}

// onlyListed is r as a new leader finds it.
func onlyListed(r Replica) Replica {
	r.Alive = false
	return r
}

func rejecting(r Replica, key, why string, ports ...model.Port) Replica {
	r.Rejected = map[string]model.Rejection{key: {Ports: ports, Why: why}}
	return r
}

func cannotBind(r Replica, port uint16) Replica {
	return rejecting(r, db.String(), "cannot bind", tcp(port))
}

func exposedOf(r Result) model.Condition {
	c, _ := r.Conditions.Get(model.Exposed)
	return c
}
