package plan

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// namespace is the Fact of a Namespace.
type namespace struct {
	annotation.Policy
	// unknown says why the policy cannot be read. The namespace's Services are then
	// closed, since its deny ranges are not known either, and get nothing new.
	unknown []model.Problem
}

func (*namespace) topics() []Key { return nil }

func namespaceKey(name string) Key { return Key{namespaceObject, "", name} }

var (
	// plainNamespace is shared by the many that have no annotation of ours.
	plainNamespace = &namespace{}
	// unseenNamespace stands for a new one whose Service's event came first.
	unseenNamespace = &namespace{unknown: []model.Problem{
		{Reason: model.Pending, Message: "Portico has not read the Service's Namespace yet, which may set limits"},
	}}
)

func parseNamespace(o *corev1.Namespace) Fact {
	if policy := annotation.ParseNamespace(o); !policy.IsZero() {
		return &namespace{Policy: policy}
	}
	return plainNamespace
}

// NamespaceFault returns the Fact that replaces a Namespace that has errors in its files.
func NamespaceFault(name string, messages []string) (Key, Fact) {
	n := &namespace{}
	for _, message := range messages[:min(len(messages), maxListed)] {
		n.unknown = append(n.unknown, model.Problem{Reason: model.InvalidAnnotation, Message: message})
	}
	return namespaceKey(name), n
}

// policy is what the operator has set for the Services of one namespace.
type policy struct {
	namespace *namespace
	// limits are the Namespace's, else those of -default.
	limits annotation.Limits
}

// policyOf joins the Fact of a Namespace, which is nil if there is none, with the flags.
func (c *Config) policyOf(n *namespace) policy {
	switch {
	case n != nil:
	case c.NamespacePolicy && !c.NamespacesOptional:
		n = unseenNamespace
	default:
		n = plainNamespace
	}
	return policy{n, n.Or(&c.Defaults.Limits)}
}

// readPolicy returns the policy of a Service's namespace, and makes the plan depend on it.
func readPolicy(v *view, s *service) policy {
	switch {
	case s.front != nil: // It is never served, and its Namespace may not be watched.
		return policy{namespace: plainNamespace}
	case v.NamespacePolicy:
		return v.policyOf(get[*namespace](v, namespaceKey(s.name.Namespace)))
	}
	return v.policyOf(nil)
}

// withDefaults returns a copy of an exposed Service that has the settings that it inherits.
func (c *Config) withDefaults(s *service, p policy) *service {
	if p.namespace == plainNamespace && c.Defaults.IsZero() {
		return s
	}
	filled, req := s.editable()
	req.Inherit(&p.namespace.Defaults)
	req.Inherit(&c.Defaults.Defaults)
	req.checkProxyProtocol(s)
	req.checkRangeCount()
	return filled
}
