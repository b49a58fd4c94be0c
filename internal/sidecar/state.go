package sidecar

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"
)

// State is how far Envoy has come in its life. A later state is greater.
type State int

// Envoy asks for listeners once its clusters have their endpoints, and their first
// health checks have ended.
const (
	AwaitsClusters State = iota
	AwaitsListeners
	Live
	Draining // its /healthz fails
)

var states = map[string]State{"PRE_INITIALIZING": AwaitsClusters, "INITIALIZING": AwaitsListeners, "LIVE": Live, "DRAINING": Draining}

// State asks Envoy for its state.
func (a *Admin) State(ctx context.Context) (State, error) {
	info, err := a.serverInfo(ctx)
	if err != nil {
		return 0, err
	}
	state, known := states[info.State]
	if !known {
		return 0, fmt.Errorf("unknown state of Envoy: %q", info.State)
	}
	return state, nil
}

// DrainTime returns how long Envoy keeps the connections of a changed listener.
func (a *Admin) DrainTime(ctx context.Context) (time.Duration, error) {
	info, err := a.serverInfo(ctx)
	if err != nil {
		return 0, err
	}
	return time.ParseDuration(info.Options.DrainTime)
}

type serverInfo struct {
	State   string `json:"state"`
	Options struct {
		DrainTime string `json:"drain_time"`
	} `json:"command_line_options"`
}

func (a *Admin) serverInfo(ctx context.Context) (info serverInfo, err error) {
	var text []byte
	if err = a.call(ctx, http.MethodGet, "/server_info", func(line string) { text = append(text, line...) }); err == nil {
		err = json.Unmarshal(text, &info)
	}
	return info, err
}
