package status

import (
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portico-proxy/portico/internal/model"
)

// conditionPatch is one entry of a strategic merge into status.conditions.
type conditionPatch struct {
	Type               string                 `json:"type"`
	Directive          string                 `json:"$patch,omitempty"`
	Status             metav1.ConditionStatus `json:"status,omitempty"`
	Reason             model.Reason           `json:"reason,omitempty"`
	Message            *string                `json:"message,omitempty"`
	LastTransitionTime *metav1.Time           `json:"lastTransitionTime,omitempty"`
}

// statusPatch names only what differs, and applies only to the Service as read.
func statusPatch(installation string, service *corev1.Service, have, want model.Status, now metav1.Time) ([]byte, error) {
	type loadBalancer struct {
		Ingress []corev1.LoadBalancerIngress `json:"ingress"` // null removes it
	}
	var patch struct {
		Metadata metav1.Preconditions `json:"metadata"`
		Status   struct {
			Conditions   []conditionPatch `json:"conditions,omitempty"`
			LoadBalancer *loadBalancer    `json:"loadBalancer,omitempty"`
		} `json:"status"`
	}
	patch.Metadata = metav1.Preconditions{UID: &service.UID, ResourceVersion: &service.ResourceVersion}
	for _, t := range model.ConditionTypes {
		old, had := have.Conditions.Get(t)
		c, wanted := want.Conditions.Get(t)
		if c == old {
			continue
		}
		p := conditionPatch{Type: installation + "/" + string(t), Directive: "delete"}
		if wanted {
			p = conditionPatch{Type: p.Type, Status: metav1.ConditionFalse, Reason: c.Reason, Message: &c.Message}
			if c.True {
				p.Status = metav1.ConditionTrue
			}
			if !had || old.True != c.True {
				p.LastTransitionTime = &now
			}
		}
		patch.Status.Conditions = append(patch.Status.Conditions, p)
	}
	if !slices.EqualFunc(have.Ingress, want.Ingress, model.Ingress.Equal) {
		patch.Status.LoadBalancer = &loadBalancer{apiIngress(want.Ingress)}
	}
	return json.Marshal(patch)
}

func apiIngress(ingress []model.Ingress) []corev1.LoadBalancerIngress {
	var list []corev1.LoadBalancerIngress
	for _, in := range ingress {
		entry := corev1.LoadBalancerIngress{Hostname: in.Hostname}
		if in.IP.IsValid() {
			entry.IP, entry.IPMode = in.IP.String(), new(corev1.LoadBalancerIPModeProxy)
		}
		for _, p := range in.Ports {
			entry.Ports = append(entry.Ports, corev1.PortStatus{Port: int32(p.Number), Protocol: corev1.Protocol(p.Protocol)})
		}
		list = append(list, entry)
	}
	return list
}
