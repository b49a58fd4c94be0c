package writeback

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/internal/model"
)

var eventJob = job{subject: "Events", workers: 2, rate: 25, burst: 100, maxBackoff: 10 * time.Second}

const (
	maxEventMessage = 1024
	// maxEventBacklog bounds the memory that Events take while they come faster
	// than they may be written. Conditions lose nothing by it.
	maxEventBacklog = 4096
	// maxEventRetries ends the attempts at an Event that the API will never take.
	maxEventRetries = 10
)

// note is the content of an Event.
type note struct {
	warning bool
	reason  model.Reason
	message string
}

// event is a note on its way to a Service.
type event struct {
	note
	service model.Name
	uid     string
	// at is zero for a note about a lasting state. Its name is then the same in
	// every process, so that it is written once for as long as the API keeps it.
	at time.Time
}

type eventWriter struct {
	*shared
	runner *runner[event]
	// reminded has the lasting notes that were sent for each Service.
	reminded table[[]event]
}

func newEventWriter(s *shared) *eventWriter {
	w := &eventWriter{shared: s}
	w.runner = newRunner(s, eventJob, w.write)
	return w
}

func (w *eventWriter) send(e event) {
	if w.runner.queue.Len() < maxEventBacklog {
		w.runner.add(e)
	}
}

// announce tells of a change of conditions that has just been written.
func (w *eventWriter) announce(o *model.Outcome, before, after model.Conditions) {
	for _, n := range news(o, before, after) {
		w.send(event{note: n, service: o.Service, uid: o.UID, at: time.Now()})
	}
}

// remind tells of the problems of a Service that has no Exposed condition to hold
// them. o is nil for a Service that has left the Board.
func (w *eventWriter) remind(name model.Name, o *model.Outcome) {
	var lasting []event
	if o != nil && !o.Exposing {
		for _, p := range o.Problems {
			if p.Reason != model.NoReadyEndpoints {
				lasting = append(lasting, event{note: note{true, p.Reason, p.Message}, service: name, uid: o.UID})
			}
		}
	}
	if lasting == nil {
		w.reminded.forget(name)
		return
	}
	sent, _ := w.reminded.get(name)
	w.reminded.set(name, lasting)
	for _, e := range lasting {
		if !slices.Contains(sent, e) {
			w.send(e)
		}
	}
}

// news lists what is worth an Event in a change of conditions.
func news(o *model.Outcome, before, after model.Conditions) []note {
	var notes []note
	for _, c := range after {
		old, _ := before.Get(c.Type)
		sameState := old.True == c.True && old.Reason == c.Reason
		switch {
		case old == c, c.Type == model.Claims:
		case c.Type == model.Active && sameState && model.ActivePod(old.Message) == model.ActivePod(c.Message): // only the standbys differ
		default:
			notes = append(notes, note{!c.True && c.Reason != model.Pending, c.Reason, c.Message})
		}
	}
	old, _ := before.Get(model.Exposed)
	now, _ := after.Get(model.Exposed)
	for _, p := range o.Problems {
		if p.Warning && strings.Contains(now.Message, p.Message) && !strings.Contains(old.Message, p.Message) {
			notes = append(notes, note{true, p.Reason, p.Message})
		}
	}
	return notes
}

func (w *eventWriter) write(ctx context.Context, e event) error {
	if err := w.runner.pace(ctx); err != nil {
		return err
	}
	object := w.object(e)
	if e.at.IsZero() && w.Client.Get(ctx, client.ObjectKeyFromObject(object), &corev1.Event{}) == nil {
		return nil
	}
	err := w.Client.Create(ctx, object)
	if w.denials.meant(ctx, err) {
		w.denials.note(eventJob, err)
	}
	// An Event is not worth keeping until a permission is granted.
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || w.runner.queue.NumRequeues(e) >= maxEventRetries {
		return nil
	}
	return client.IgnoreAlreadyExists(err)
}

func (w *eventWriter) object(e event) *corev1.Event {
	id := sha256.Sum256(fmt.Append(nil, w.Name, e.uid, e.reason, e.message, e.at.UnixNano()))
	at, kind := metav1.NewTime(e.at), corev1.EventTypeNormal
	if e.at.IsZero() {
		at = metav1.Now()
	}
	if e.warning {
		kind = corev1.EventTypeWarning
	}
	return &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: e.service.Namespace, Name: fmt.Sprintf("%s.%.8x", e.service.Name, id)},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: "v1", Kind: "Service", Namespace: e.service.Namespace, Name: e.service.Name, UID: types.UID(e.uid),
		},
		Type: kind, Reason: string(e.reason), Message: model.Text(e.message, maxEventMessage),
		Source: corev1.EventSource{Component: w.Name}, FirstTimestamp: at, LastTimestamp: at, Count: 1,
	}
}
