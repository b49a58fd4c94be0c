// Package admission is the webhook that denies a Service with a new mistake. It asks the
// planner, as `portico check` does, and lets through whatever it cannot judge.
package admission

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
)

// Handler answers the API server.
type Handler struct {
	Config *plan.Config
	// Namespaces are those that the installation serves. Empty means all.
	Namespaces []string
	// ReadPlanner calls a function on the planner's goroutine.
	ReadPlanner func(context.Context, func(*plan.Planner)) error
	// Staleness says how long the planner has been cut off from the API server.
	Staleness func() time.Duration
}

// Handle implements admission.Handler.
func (h *Handler) Handle(ctx context.Context, request admission.Request) admission.Response {
	edit, ok := h.editOf(request)
	if !ok {
		return admission.Allowed("")
	}
	result, err := h.check(ctx, edit)
	if err != nil {
		return admission.Allowed("").WithWarnings(h.Config.Installation() + ": this Service was not checked: " + err.Error())
	}
	mistakes, warnings := h.divide(edit, result)
	if len(mistakes) > 0 {
		return admission.Denied(strings.Join(messages("", mistakes), "\n"))
	}
	return admission.Allowed("").WithWarnings(messages(h.Config.Installation()+": ", slices.Concat(result.Closing, warnings))...)
}

// editOf reports false for a request that is none of this installation's business.
func (h *Handler) editOf(request admission.Request) (e plan.Edit, ok bool) {
	if request.Kind.Group != "" || request.Kind.Kind != "Service" || request.SubResource != "" ||
		len(h.Namespaces) > 0 && !slices.Contains(h.Namespaces, request.Namespace) {
		return e, false
	}
	// A deletion has no object, and ends with an update that removes a finalizer.
	if json.Unmarshal(request.Object.Raw, &e.New) != nil || e.New == nil || e.New.DeletionTimestamp != nil {
		return e, false
	}
	if request.Operation == admissionv1.Update && json.Unmarshal(request.OldObject.Raw, &e.Old) != nil {
		return e, false
	}
	if e.Old != nil && (e.Old.Namespace != e.New.Namespace || e.Old.Name != e.New.Name) {
		return e, false // No API server sends that.
	}
	return e, h.Config.Concerns(e.New) || e.Old != nil && h.Config.Concerns(e.Old)
}

func (h *Handler) check(ctx context.Context, edit plan.Edit) (plan.Result, error) {
	if h.Staleness() > 0 {
		return plan.Result{}, errors.New("the other Services are not known while the API server is unreachable")
	}
	check := h.Config.NewCheck(edit)
	if err := h.ReadPlanner(ctx, check.Read); err != nil {
		return plan.Result{}, err
	}
	return check.Run()[0], nil
}

func messages(prefix string, findings []model.Problem) (lines []string) {
	for _, f := range findings {
		lines = append(lines, prefix+string(f.Reason)+": "+f.Message)
	}
	return lines
}
