package plan

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portico-proxy/portico/internal/model"
)

// ReadStatus returns the part of a Service's status that an installation keeps.
func ReadStatus(installation string, o *corev1.Service) model.Status {
	var status model.Status
	for _, c := range o.Status.Conditions {
		owner, name, _ := strings.Cut(c.Type, "/")
		if t := model.ConditionType(name); owner == installation && slices.Contains(model.ConditionTypes, t) {
			status.Conditions = append(status.Conditions, model.Condition{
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
