package plan

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// service is the Fact of a Service.
type service struct {
	id      Key
	name    model.Name
	uid     string
	created int64

	kind     corev1.ServiceType
	ports    []*servicePort
	families families
	selector map[string]string // only where Pods may be the source
	// hasSelector is set if Kubernetes writes the Service's endpoints.
	hasSelector bool
	// publishNotReady and localTraffic mirror publishNotReadyAddresses and
	// externalTrafficPolicy: Local.
	publishNotReady, localTraffic bool

	external *externalName // only for a local Service of that type

	companionOf  string // if this is one of our companions, the UID of its owner
	recorded     model.Status
	blankVersion string // see model.Outcome
	front        *model.Front
	// hiddenClients are the topics of the ports on which a front hides clients' addresses.
	hiddenClients []Key
	// request is nil for the many Services that ask nothing of Portico.
	request *request
}

type servicePort struct {
	model.ServicePort
	nodePort uint16
	target   intstr.IntOrString
	// pod is set on the copy of a port that is the target of one pod's listener.
	pod *podTarget
}

// families are a Service's IP families.
type families struct{ ipv4, ipv6, ipv6First bool }

func (f families) has(a netip.Addr) bool     { return a.Is4() && f.ipv4 || a.Is6() && f.ipv6 }
func (f families) primary(a netip.Addr) bool { return a.Is6() == f.ipv6First }

func (c *Config) parseService(cluster string, o *corev1.Service) Fact {
	s := &service{
		id:              keyOf(serviceObject, cluster, o),
		name:            model.Name{Namespace: o.Namespace, Name: o.Name},
		uid:             string(o.UID),
		created:         o.CreationTimestamp.Unix(),
		kind:            o.Spec.Type,
		families:        familiesOf(o.Spec.IPFamilies),
		hasSelector:     len(o.Spec.Selector) > 0,
		publishNotReady: o.Spec.PublishNotReadyAddresses,
		localTraffic:    o.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal,
		recorded:        ReadStatus(c.Installation(), o),
	}
	for _, p := range o.Spec.Ports {
		if port, ok := portOf(p.Port, p.Protocol); ok {
			nodePort, _ := portOf(p.NodePort, p.Protocol)
			s.ports = append(s.ports, &servicePort{ServicePort: model.ServicePort{Name: p.Name, Port: port}, nodePort: nodePort.Number, target: p.TargetPort})
		}
	}
	if c.Uses(FromPods) {
		s.selector = o.Spec.Selector
	}
	if cluster != "" {
		// A remote Service is only a source of endpoints, and only if it is exported.
		if !annotation.Mentions(o) || !annotation.Parse(o, c.Installation(), nil).Export {
			return nil
		}
		s.recorded.Conditions = nil
		return s
	}
	if owner := metav1.GetControllerOfNoCopy(o); owner != nil && o.Labels[model.CompanionLabel] == c.Installation() {
		s.companionOf = string(owner.UID)
	}
	if slices.Contains(c.Fronts, s.name) {
		s.front, s.hiddenClients = c.parseFront(s, o), hiddenClientTopics(s, o)
	}
	s.external = c.parseExternalName(&o.Spec)
	s.request = c.parseRequest(s, o)
	if s.request != nil && len(o.Status.Conditions)+len(o.Status.LoadBalancer.Ingress) == 0 {
		s.blankVersion = o.ResourceVersion
	}
	return s
}

// editable returns a copy of the Service and of its request, whose fields may be replaced.
func (s *service) editable() (*service, *request) {
	copied := new(*s)
	copied.request = new(*s.request)
	return copied, copied.request
}

// ReadStatus returns the part of a Service's status that an installation keeps.
func ReadStatus(installation string, o *corev1.Service) model.Status {
	var status model.Status
	for i, c := range o.Status.Conditions {
		owner, name, _ := strings.Cut(c.Type, "/")
		if t := model.ConditionType(name); owner == installation && slices.Contains(model.ConditionTypes, t) {
			status.Conditions = append(slices.Grow(status.Conditions, len(o.Status.Conditions)-i), model.Condition{
				Type: t, True: c.Status == metav1.ConditionTrue, Reason: model.Reason(c.Reason), Message: c.Message,
			})
		}
	}
	for _, in := range o.Status.LoadBalancer.Ingress {
		ingress := model.Ingress{
			IP:       parseIP(in.IP),
			Hostname: in.Hostname,
			Proxy:    in.IPMode != nil && *in.IPMode == corev1.LoadBalancerIPModeProxy,
		}
		for _, p := range in.Ports {
			if port, ok := portOf(p.Port, p.Protocol); ok {
				ingress.Ports = append(ingress.Ports, port)
			}
		}
		status.Ingress = append(status.Ingress, ingress)
	}
	return status
}

func (s *service) topics() []Key {
	topics := slices.Clone(s.hiddenClients)
	if s.request == nil {
		return topics
	}
	for _, claim := range s.request.claims {
		topics = append(topics, claim.topic())
	}
	if s.request.countsPorts {
		topics = append(topics, portsTopicOf(s.name.Namespace))
	}
	if s.request.Companion != "" {
		topics = append(topics, s.companionKey().as(companionTopic))
	}
	for _, join := range s.request.Join {
		topics = append(topics, Key{poolTopic, "", join.Pool.String()})
	}
	return topics
}

func familiesOf(list []corev1.IPFamily) families {
	if len(list) == 0 {
		return families{ipv4: true}
	}
	return families{
		ipv4:      slices.Contains(list, corev1.IPv4Protocol),
		ipv6:      slices.Contains(list, corev1.IPv6Protocol),
		ipv6First: list[0] == corev1.IPv6Protocol,
	}
}

func portOf(number int32, protocol corev1.Protocol) (model.Port, bool) {
	if number < 1 || number > 65535 {
		return model.Port{}, false
	}
	return model.Port{Number: uint16(number), Protocol: cmp.Or(model.Protocol(protocol), model.TCP)}, true
}

// supported reports whether Envoy can proxy the port's protocol.
func (p *servicePort) supported() bool {
	return p.Port.Protocol == model.TCP || p.Port.Protocol == model.UDP
}

func (p *servicePort) is(ref annotation.PortRef) bool { return ref.Matches(p.ServicePort) }

// portsNamed returns the ports with that name or number, or nil.
func (s *service) portsNamed(ref annotation.PortRef) []*servicePort {
	return filter(s.ports, func(p *servicePort) bool { return p.is(ref) })
}

func (s *service) noSuchPort(ref annotation.PortRef) error {
	return fmt.Errorf("the Service has no port %s; name one of %s", model.Quote(string(ref)), listOf(s.ports))
}

func (p *servicePort) String() string {
	if p.pod != nil {
		return p.pod.String()
	}
	if p.Name == "" {
		return p.Port.String()
	}
	return p.Port.String() + " (" + p.Name + ")"
}

func isTCP(p *servicePort) bool { return p.Port.Protocol == model.TCP }

// resourcePort returns the port that a Service port's resources are named after.
func (s *service) resourcePort(p *servicePort) model.Port {
	if s.kind == corev1.ServiceTypeNodePort && p.nodePort != 0 {
		return model.Port{Number: p.nodePort, Protocol: p.Port.Protocol}
	}
	return p.Port
}
