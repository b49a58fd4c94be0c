package envoy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/yaml"

	"github.com/portico-proxy/portico/internal/model"
)

// Static returns one complete configuration for `envoy -c`: what a Translator
// would serve, with endpoints and routes inline. It fails if any Service's
// resources do, and names each.
func Static(o Options, outcomes []*model.Outcome) (*bootstrapv3.Bootstrap, error) {
	t := NewTranslator(o)
	t.builder.static = true
	changes := make([]model.Change, len(outcomes))
	for i, outcome := range outcomes {
		changes[i] = model.Change{Service: outcome.Service, New: outcome}
	}
	resources, errs := t.Apply(changes)
	if len(errs) > 0 {
		return nil, joinErrors(errs)
	}
	resources = append(resources, t.SNI()...)
	b := t.builder
	if o.TunnelPort != 0 {
		routes := t.Tunnels()[0].Message.(*routev3.RouteConfiguration)
		resources = append(resources, Resource{listenerType, model.TunnelingListener, b.tunnelListener(routes)})
	}
	slices.SortFunc(resources, func(x, y Resource) int { return cmp.Compare(x.Name, y.Name) })

	static := new(bootstrapv3.Bootstrap_StaticResources)
	for _, r := range resources {
		switch m := r.Message.(type) {
		case *clusterv3.Cluster:
			static.Clusters = append(static.Clusters, m)
		case *listenerv3.Listener:
			static.Listeners = append(static.Listeners, m)
		}
	}
	config := b.bootstrap(BootstrapOptions{AdminPort: o.AdminPort, AdminSocket: o.AdminSocket, LegacyStats: o.LegacyStats})
	config.StaticResources = static
	if b.validate(config); b.err != nil {
		return nil, b.err
	}
	return config, nil
}

func joinErrors(byService map[model.Name]error) error {
	var errs []error
	for _, service := range slices.SortedFunc(maps.Keys(byService), model.Name.Compare) {
		err := byService[service]
		if service != (model.Name{}) {
			err = fmt.Errorf("%s: %w", service, err)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// YAML prints m as Envoy reads it. Keys are sorted, so the same message always
// gives the same bytes.
func YAML(m proto.Message) ([]byte, error) {
	data, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(m)
	if err != nil {
		return nil, err
	}
	return yaml.JSONToYAML(data)
}
