// Package event writes Events on Services: those that other controllers ask for, and
// those about the traffic of this replica's Envoys.
package event

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/portico-proxy/portico/internal/controller"
	"github.com/portico-proxy/portico/internal/model"
)

var options = controller.Options{Subject: "Events", Workers: 2, Rate: 25, Burst: 100, MaxBackoff: 10 * time.Second}

const (
	maxMessage = 1024
	// maxBacklog bounds the memory that Events take while they come faster than
	// they may be written. Conditions lose nothing by it.
	maxBacklog = 4096
	// maxRetries ends the attempts at an Event that the API will never take.
	maxRetries = 10
)

// Event is the content of an Event.
type Event struct {
	Warning bool
	Reason  model.Reason
	Message string
}

// request is an Event on its way to a Service.
type request struct {
	Event
	service model.Name
	uid     string
	// at is zero for a warning about a lasting state. Its name is then the same in
	// every process, so that it is written once for as long as the API keeps it.
	at time.Time
	// period and topic are those of warnOnce.
	period time.Duration
	topic  string
}

// Recorder queues Events, and writes them while it runs.
type Recorder struct {
	*controller.Controller[request]
	lasting controller.Memory[model.Name, []request]
}

// NewRecorder returns a Recorder that must be run.
func NewRecorder(env *controller.Env) *Recorder {
	r := &Recorder{}
	r.Controller = controller.New(env, options, reconcile.TypedFunc[request](r.write))
	return r
}

// Run writes Events until ctx ends.
func (r *Recorder) Run(ctx context.Context) { r.Controller.Run(ctx) }

// Record tells of something that has just happened to a Service.
func (r *Recorder) Record(o *model.Outcome, e Event) {
	r.enqueue(request{Event: e, service: o.Service, uid: o.UID, at: time.Now()})
}

// warnOnce is Record for a warning that several replicas may see, or that may go on happening.
// It writes nothing if any of them has recorded that reason and topic within period.
func (r *Recorder) warnOnce(o *model.Outcome, topic string, period time.Duration, reason model.Reason, message string) {
	warning := Event{Warning: true, Reason: reason, Message: message}
	r.enqueue(request{Event: warning, service: o.Service, uid: o.UID, at: time.Now(), period: period, topic: topic})
}

// SetWarnings says which lasting problems a Service has, where no condition holds
// them. Those that it did not have before are recorded.
func (r *Recorder) SetWarnings(service model.Name, uid string, problems ...model.Problem) {
	before := r.lasting.Get(service)
	var now []request
	for _, p := range problems {
		each := request{Event: Event{Warning: true, Reason: p.Reason, Message: p.Message}, service: service, uid: uid}
		if now = append(now, each); !slices.Contains(before, each) {
			r.enqueue(each)
		}
	}
	r.lasting.SetIf(now != nil, service, now)
}

func (r *Recorder) enqueue(e request) {
	if r.Queue.Len() < maxBacklog {
		r.Queue.Add(e)
	}
}

func (r *Recorder) write(ctx context.Context, e request) (done reconcile.Result, err error) {
	if err := r.Limiter.Wait(ctx); err != nil {
		return done, err
	}
	if r.isRecorded(ctx, e) {
		return done, nil
	}
	err = r.Client.Create(ctx, r.object(e))
	if r.Client.IsRBACDenial(ctx, err) {
		r.LogDenial(options.Subject, err)
	}
	// An Event is not worth keeping until a permission is granted.
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || r.Queue.NumRequeues(e) >= maxRetries {
		return done, nil
	}
	return done, client.IgnoreAlreadyExists(err)
}

// isRecorded looks for a lasting warning, or for the Event of the period before
// this one. One of this period has the same name, and so cannot be created.
func (r *Recorder) isRecorded(ctx context.Context, e request) bool {
	if !e.at.IsZero() && e.period == 0 {
		return false
	}
	earlier, found := e, &corev1.Event{}
	earlier.at = e.at.Add(-e.period)
	err := r.Client.Get(ctx, client.ObjectKey{Namespace: e.service.Namespace, Name: r.name(earlier)}, found)
	return err == nil && found.FirstTimestamp.After(earlier.at)
}

func (r *Recorder) name(e request) string {
	if e.period > 0 {
		e.Message, e.at = e.topic, e.at.Truncate(e.period)
	}
	return fmt.Sprintf("%s.%.8x", e.service.Name, sha256.Sum256(fmt.Append(nil, r.Installation, e.uid, e.Reason, e.Message, e.at.UnixNano())))
}

func (r *Recorder) object(e request) *corev1.Event {
	at, kind := metav1.NewTime(e.at), corev1.EventTypeNormal
	if e.at.IsZero() {
		at = metav1.Now()
	}
	if e.Warning {
		kind = corev1.EventTypeWarning
	}
	return &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: e.service.Namespace, Name: r.name(e)},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: "v1", Kind: "Service", Namespace: e.service.Namespace, Name: e.service.Name, UID: types.UID(e.uid),
		},
		Type: kind, Reason: string(e.Reason), Message: model.Text(e.Message, maxMessage),
		Source: corev1.EventSource{Component: r.Installation}, FirstTimestamp: at, LastTimestamp: at, Count: 1,
	}
}
