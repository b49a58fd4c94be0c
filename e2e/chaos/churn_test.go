package chaos

import (
	"context"
	"fmt"
	"net/netip"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/e2e/rig"
)

// So many churned Services take any shape. The others are lasting.
const changing, allChurned = 12, 15

// churned is a Service that keeps changing, and what the test knows of it.
type churned struct {
	name  string
	mocks [2]*rig.Mock
	shape *shape // nil while the Service does not exist
	ready []*rig.Mock
	// authority has signed only its latest Secret, which may have been deleted since.
	authority *rig.Authority
	hasSecret bool
	// A lasting Service is never deleted and always asks for an assigned port, so it must keep its first number.
	lasting bool
	number  uint16
}

// policy is the part that changes of the churned Services' Namespace.
type policy struct{ deniesVisitor, restrictsPort, hasIdleTimeout bool }

// startChurn begins with each kind of shape.
func (w *world) startChurn() {
	for i := range allChurned {
		c := &churned{name: fmt.Sprint("churned-", i), mocks: [2]*rig.Mock{rig.NewMock(w.t), rig.NewMock(w.t)}, lasting: i >= changing}
		w.churned = append(w.churned, c)
		if w.renewSecret(c); i < int(kinds) {
			w.become(c, w.shapeOf(c, kind(i)))
		} else {
			w.become(c, w.anyShape(c))
		}
	}
	at := func(number uint16) rig.Target { return w.portico.At(number).From(w.banned) }
	for _, to := range []rig.Target{at(plainPort), at(plainPort).UDP(), at(restrictedPort), at(firstPodPort), at(sniPort).SNI(hostA)} {
		w.keepOut("the banned client of the churned Services", to)
	}
	rig.Eventually(w.t, w.conditionsAreTrue)
}

// churn makes n random changes.
func (w *world) churn(n int) {
	for range n {
		c, maybe := pick(w, w.churned...), func() bool { return pick(w, true, false) }
		switch change := pick(w, "reshape", "reshape", "reshape", "pods", "pods", "delete", "recreate", "secret", "policy", "certificates"); {
		case change == "pods" && c.shape != nil:
			w.setReady(c, pick(w, c.mocks[:], c.mocks[:], c.mocks[:1], c.mocks[1:], nil))
		case change == "delete" && !c.lasting:
			w.remove(c)
		case change == "recreate" && !c.lasting:
			w.remove(c)
			w.become(c, w.anyShape(c))
		case change == "secret" && c.hasSecret && maybe():
			c.hasSecret = false
			w.delete(&corev1.Secret{ObjectMeta: w.team.Meta(c.name)})
		case change == "secret":
			w.renewSecret(c)
		case change == "policy":
			w.setPolicy(policy{maybe(), maybe(), maybe()})
		case change == "certificates":
			w.rotateCertificates()
		default:
			w.become(c, w.anyShape(c))
		}
	}
}

func (w *world) become(c *churned, s *shape) {
	c.shape = s
	service := &corev1.Service{ObjectMeta: w.team.Meta(c.name)}
	w.write(service, func() {
		w.checkNumber(c, service)
		service.Annotations, service.Spec.Ports = s.annotations, []corev1.ServicePort{s.port}
		if service.Spec.Type, service.Spec.ExternalName = corev1.ServiceTypeNodePort, ""; s.kind == external {
			externalName(c.name + ".test")(service)
		}
	})
	w.setReady(c, c.mocks[:])
}

// setReady writes the Service's slice, and gives its external name the same addresses.
func (w *world) setReady(c *churned, mocks []*rig.Mock) {
	c.ready = mocks
	var endpoints []discoveryv1.Endpoint
	addresses := []netip.Addr{netip.MustParseAddr("192.0.2.200")} // outside -backend-cidrs
	for ordinal, zone := range []string{ownZone, otherZone} {
		if !c.shape.hinted {
			zone = ""
		}
		if mock := c.mocks[ordinal]; slices.Contains(mocks, mock) {
			endpoints, addresses = append(endpoints, endpoint(mock, ordinal, zone)), append(addresses, mock.Addr)
		}
	}
	w.dns.Set(c.name+".test.", addresses...)
	w.setEndpoints(&corev1.Service{ObjectMeta: w.team.Meta(c.name), Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{c.shape.port}}}, endpoints...)
}

func (w *world) setEndpoints(service *corev1.Service, endpoints ...discoveryv1.Endpoint) {
	slice := newSlice(service, "pods")
	w.write(slice, func() {
		want := newSlice(service, "pods")
		slice.Labels, slice.AddressType, slice.Ports, slice.Endpoints = want.Labels, want.AddressType, want.Ports, endpoints
	})
}

func (w *world) renewSecret(c *churned) {
	c.authority, c.hasSecret = rig.NewAuthority(), true
	w.writeSecret(c.authority.Secret(w.team.Meta(c.name), hostA, hostB, untouchedHost))
}

func (w *world) setPolicy(p policy) {
	w.policy = p
	annotations := map[string]string{"portico/deny-ranges": w.banned.String()}
	if p.deniesVisitor {
		annotations["portico/deny-ranges"] += "," + w.visitor.String()
	}
	if p.restrictsPort {
		annotations["portico/allowed-ports"] = fmt.Sprintf("1-%d, %d-65535", restrictedPort-1, restrictedPort+1)
	}
	if p.hasIdleTimeout {
		annotations["portico/idle-timeout"] = "2h"
	}
	w.annotateNamespace(w.team, annotations)
}

func (w *world) annotateNamespace(env *rig.Env, annotations map[string]string) {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: env.Namespace}}
	w.write(namespace, func() { namespace.Annotations = annotations })
}

// write creates or updates an object, and outlasts an API that is just recovering.
func (w *world) write(object client.Object, edit func()) {
	ctx := context.Background()
	rig.Eventually(w.t, func() error {
		// Decoding merges, and would keep what an earlier try has edited.
		key := client.ObjectKeyFromObject(object)
		reflect.ValueOf(object).Elem().SetZero()
		err := w.Client.Get(ctx, key, object)
		object.SetNamespace(key.Namespace)
		if object.SetName(key.Name); client.IgnoreNotFound(err) != nil {
			return err
		}
		if edit(); err != nil {
			return w.Client.Create(ctx, object)
		}
		return w.Client.Update(ctx, object)
	})
}

func (w *world) delete(object client.Object) {
	rig.Eventually(w.t, func() error { return client.IgnoreNotFound(w.Client.Delete(context.Background(), object)) })
}

func (w *world) remove(c *churned) {
	c.shape = nil
	w.delete(&corev1.Service{ObjectMeta: w.team.Meta(c.name)})
	w.delete(&discoveryv1.EndpointSlice{ObjectMeta: w.team.Meta(c.name + "-pods")})
}

func (w *world) read(c *churned) *corev1.Service {
	service := &corev1.Service{ObjectMeta: w.team.Meta(c.name)}
	w.Refresh(service)
	return service
}
