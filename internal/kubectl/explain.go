package kubectl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
	"github.com/portico-proxy/portico/internal/report"
)

const recordedNote = "This comes from the Service alone. Defaults from Portico's flags or from the Namespace are not shown, except for ranges."

// Explain asks a replica if the user may, and else reads what Portico wrote on the Service.
// Without a replica, a port or a hostname is looked for in the user's namespace.
func (c *Cluster) Explain(ctx context.Context, q report.Query, installation string) (report.Explanation, error) {
	found, err := c.FindFor(ctx, q, installation)
	if err == nil {
		var x report.Explanation
		if x, err = c.askAny(ctx, found, q); err == nil {
			return x, nil
		}
	}
	x, readErr := c.ExplainRecorded(ctx, q, []string{c.Namespace}, installation)
	if !errors.Is(err, ErrNoInstallation) { // That is what a tenant expects.
		x.Notes = append(x.Notes, "No pod of Portico answered: "+err.Error())
	}
	return x, readErr
}

// FindFor returns the installation that a query is about: the given one, else the one
// that the Service names, else the only one.
func (c *Cluster) FindFor(ctx context.Context, q report.Query, installation string) (Installation, error) {
	name, byName := q.Service()
	if byName && installation == "" {
		if items, _ := c.Get(ctx, name); len(items) == 1 { // Whoever reads the Service next reports an error.
			installation = items[0].Installation
		}
	}
	return c.Find(ctx, Search{Installation: installation, Watching: name.Namespace})
}

func (c *Cluster) askAny(ctx context.Context, i Installation, q report.Query) (x report.Explanation, err error) {
	const attempts = 2
	for _, r := range i.newestFirst()[:min(len(i.replicas), attempts)] {
		if x, err = c.adminOf(r).Explain(ctx, q); err == nil {
			x.AnsweredBy = r.Namespace + "/" + r.Name
			return x, nil
		}
	}
	return x, err
}

// ExplainRecorded answers from Services' status alone. It looks for a port or a hostname in
// the given namespaces, or without any in all.
func (c *Cluster) ExplainRecorded(ctx context.Context, q report.Query, namespaces []string, installation string) (report.Explanation, error) {
	x := report.Explanation{Query: q.String(), Services: []report.Service{}}
	installation = installation[strings.IndexByte(installation, '/')+1:]
	name, byName := q.Service()
	var role report.Role
	if !byName {
		holder, err := c.holder(ctx, q, namespaces, installation)
		if err != nil || holder.Name == "" {
			x.NotFound = fmt.Sprintf("no Service in %s has %s in its status", cmp.Or(strings.Join(namespaces, ", "), "any namespace"), q)
			return x, err
		}
		name, installation, role = model.Name{Namespace: holder.Namespace, Name: holder.Name}, holder.Installation, report.Holder
	}
	service, err := c.core.Services(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		x.NotFound = "there is no Service " + model.Quote(name.String())
		return x, nil
	}
	if err != nil {
		return x, err
	}

	x.Notes = []string{recordedNote}
	endpoints, err := c.endpointsOf(ctx, service)
	if err != nil {
		x.Notes = append(x.Notes, "Endpoints are not shown: "+err.Error())
	}
	events, err := c.core.Events(name.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(service.UID)})
	if err != nil {
		x.Notes, events = append(x.Notes, "Events are not shown: "+err.Error()), &corev1.EventList{}
	}
	asked := installationsOf(service)
	shown := asked
	if installation != "" || len(asked) == 0 {
		shown = []string{cmp.Or(installation, annotation.DefaultInstallation)}
	}
	for _, each := range shown {
		s := recordedService(service, each, slices.Contains(asked, each))
		s.Role, s.Recorded.Endpoints, s.Recorded.Events = role, endpoints, eventsBy(each, events.Items)
		x.Services = append(x.Services, s)
	}
	return x, nil
}

// holder returns the Service that matches a port or a hostname best, or the zero Item.
func (c *Cluster) holder(ctx context.Context, q report.Query, namespaces []string, installation string) (best report.Item, err error) {
	if len(namespaces) == 0 {
		namespaces = []string{metav1.NamespaceAll}
	}
	for _, namespace := range namespaces {
		items, err := c.List(ctx, namespace, "")
		if err != nil {
			return report.Item{}, err
		}
		for _, item := range items {
			if (installation == "" || item.Installation == installation) && q.MatchScore(item) > q.MatchScore(best) {
				best = item
			}
		}
	}
	return best, nil
}

func recordedService(service *corev1.Service, installation string, asks bool) report.Service {
	config, written := annotationsOf(service, installation), plan.ReadStatus(installation, service).Conditions
	var settings []model.Setting
	for key := range annotation.NumKeys {
		if config.Has(key) {
			settings = append(settings, config.Explain(key))
		}
	}
	settings = append(settings, plan.InheritedRangesIn(written)...)
	s := report.RecordedService(model.Name{Namespace: service.Namespace, Name: service.Name}, asks, written, settings, config.Problems(asks))
	if s.Recorded = new(report.Recorded); asks {
		s.Recorded.Installation = installation
	}
	return s
}

func (c *Cluster) endpointsOf(ctx context.Context, service *corev1.Service) ([]report.SliceAddress, error) {
	addresses := []report.SliceAddress{}
	list, err := c.discovery.EndpointSlices(service.Namespace).List(ctx, metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service.Name})
	if err != nil {
		return addresses, err
	}
	for _, slice := range list.Items {
		for _, e := range slice.Endpoints {
			address := report.SliceAddress{Address: strings.Join(e.Addresses, ","), Node: ptr.Deref(e.NodeName, ""), State: "ready"}
			if e.TargetRef != nil {
				address.Pod = e.TargetRef.Name
			}
			if ptr.Deref(e.Conditions.Terminating, false) {
				address.State = "terminating"
			} else if !ptr.Deref(e.Conditions.Ready, true) {
				address.State = "not ready"
			}
			addresses = append(addresses, address)
		}
	}
	slices.SortFunc(addresses, func(a, b report.SliceAddress) int {
		return cmp.Or(cmp.Compare(a.Pod, b.Pod), cmp.Compare(a.Address, b.Address))
	})
	return slices.Compact(addresses), nil
}

// eventsBy returns an installation's latest Events, the oldest first.
func eventsBy(installation string, all []corev1.Event) []report.Event {
	const latest = 10
	events := []report.Event{}
	for _, e := range all {
		if e.Source.Component == installation {
			events = append(events, report.Event{Time: e.LastTimestamp.UTC(), Reason: model.Reason(e.Reason), Message: e.Message})
		}
	}
	slices.SortStableFunc(events, func(a, b report.Event) int { return a.Time.Compare(b.Time) })
	return events[max(len(events)-latest, 0):]
}
