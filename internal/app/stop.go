package app

import (
	"context"
	"os"
	"slices"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/internal/sidecar"
)

const (
	// apiTimeout bounds each step that needs the API: reading the pod, and telling
	// the other replicas.
	apiTimeout = 2 * time.Second
	// minimumDrain is how long a drain lasts even with no connection, so that
	// load balancers stop sending new ones before Envoy goes.
	minimumDrain = 5 * time.Second
	// exitTimeout bounds the wait for the stages to end.
	exitTimeout = time.Second
)

// awaitStop returns when the process should end: after the drain that follows a
// signal, at a second signal, or when ctx ends. xDS is served until then.
func (p *process) awaitStop(ctx context.Context, signals <-chan os.Signal) {
	running, stopRunning := untilSignal(ctx, signals)
	defer stopRunning()
	if p.DrainTimeout > 0 {
		// An earlier process may have drained this Envoy and been restarted. This
		// has returned before the drain begins, so it cannot undo that.
		p.sidecar.Undrain(running, p.log)
	}
	<-running.Done()
	if ctx.Err() != nil {
		return
	}

	p.log.Info("stopping", zap.Duration("drainTimeout", p.DrainTimeout))
	stopping, stopStopping := untilSignal(ctx, signals)
	defer stopStopping()
	if p.ports != nil {
		p.ports.stopTaking()
	}
	cause := unknownCause
	if p.DrainTimeout > 0 {
		cause = p.stopCause(stopping)
	}
	if cause == containerRestart {
		p.log.Info("the pod is not being deleted, so Envoy serves on")
	}
	p.tellReplicas(stopping, cause)
	if p.DrainTimeout > 0 && cause != containerRestart && stopping.Err() == nil {
		p.drain(stopping, cause)
	}
}

// stopCause is why the process got a signal.
type stopCause int

const (
	unknownCause     stopCause = iota
	containerRestart           // as after a failed liveness probe or a change of image
	podDeletion
	nodeTrouble // the pod is not being deleted, but the kubelet may be stopping it
)

// stopCause reads this process's pod. A pod that is not found may have been deleted
// by force, but POD_NAME may also name no pod at all.
func (p *process) stopCause(ctx context.Context) stopCause {
	name := os.Getenv("POD_NAME")
	if name == "" || p.Cluster.Client == nil {
		return unknownCause
	}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	var pod corev1.Pod
	switch err := p.Cluster.Client.Get(ctx, client.ObjectKey{Namespace: p.Cluster.Home, Name: name}, &pod); {
	case apierrors.IsNotFound(err):
		return unknownCause
	case err != nil:
		p.log.Info("cannot tell whether the pod is being deleted, and assumes so", zap.Error(err))
		return unknownCause
	case pod.DeletionTimestamp != nil:
		return podDeletion
	case p.nodeMayStopPods(ctx, pod.Spec.NodeName):
		p.log.Info("the pod is not being deleted, but its node may be shutting down or evicting it")
		return nodeTrouble
	}
	return containerRestart
}

// nodeMayStopPods reports whether the node is not ready or is under pressure. A kubelet
// that shuts its node down, or evicts, stops a pod without deleting it. It is false
// for an installation that may not read Nodes.
func (p *process) nodeMayStopPods(ctx context.Context, name string) bool {
	var nodes corev1.NodeList // The chart grants list, and not get.
	if err := p.Cluster.Client.List(ctx, &nodes, client.MatchingFields{"metadata.name": name}); err != nil || len(nodes.Items) == 0 {
		return false
	}
	return slices.ContainsFunc(nodes.Items[0].Status.Conditions, func(c corev1.NodeCondition) bool {
		switch c.Type {
		case corev1.NodeReady:
			return c.Status == corev1.ConditionFalse
		case corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure:
			return c.Status == corev1.ConditionTrue
		}
		return false
	})
}

// tellReplicas gives up the lead. A replica that will be back does not report that
// it is stopping, so its node stays listed.
func (p *process) tellReplicas(ctx context.Context, cause stopCause) {
	if p.reporter != nil && cause != containerRestart {
		p.reporter.SetStopping()
	}
	if p.controllers == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	p.controllers.resign(ctx)
}

func (p *process) drain(ctx context.Context, cause stopCause) {
	ctx, cancel := context.WithTimeout(ctx, p.DrainTimeout)
	defer cancel()
	if p.ports != nil && cause != nodeTrouble { // A pod that stays could not take them back.
		go p.givePorts(ctx)
	}
	mode := sidecar.FailHealth
	if cause == podDeletion && len(p.Plan.Fronts) > 0 {
		mode = sidecar.StayHealthy // Kubernetes has marked the endpoint as terminating.
	}
	p.sidecar.Drain(ctx, mode, minimumDrain, p.log)
}

// untilSignal returns a context that ends at the next signal, and uses that up.
func untilSignal(ctx context.Context, signals <-chan os.Signal) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		select {
		case <-signals:
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}

// awaitExit gives the stages, whose context has ended, a moment to close their
// sockets. What they report by now is of no interest.
func awaitExit(group *errgroup.Group) {
	done := make(chan error, 1)
	go func() { done <- group.Wait() }()
	select {
	case <-done:
	case <-time.After(exitTimeout):
	}
}
