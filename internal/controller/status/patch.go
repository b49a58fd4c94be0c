package status

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portico-proxy/portico/internal/model"
)

// setStatus changes only the part of a Service's status that is ours and differs.
func setStatus(status *corev1.ServiceStatus, installation string, have, want model.Status) {
	for _, t := range model.ConditionTypes {
		condition := metav1.Condition{Type: installation + "/" + string(t), Status: metav1.ConditionFalse}
		c, wanted := want.Conditions.Get(t)
		if !wanted {
			meta.RemoveStatusCondition(&status.Conditions, condition.Type)
			continue
		}
		if c.True {
			condition.Status = metav1.ConditionTrue
		}
		condition.Reason, condition.Message = string(c.Reason), c.Message
		meta.SetStatusCondition(&status.Conditions, condition)
	}
	if !slices.EqualFunc(have.Ingress, want.Ingress, model.Ingress.Equal) {
		status.LoadBalancer.Ingress = apiIngress(want.Ingress)
	}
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
