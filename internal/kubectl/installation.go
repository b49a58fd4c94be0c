package kubectl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// PodSelector finds the pods of the chart and of the plain manifests.
const PodSelector = "app.kubernetes.io/name=portico"

// Why a Search fails. A user who may not list pods finds none.
var (
	ErrNoInstallation       = errors.New("found no pod of Portico")
	ErrSeveralInstallations = errors.New("there are several installations")
)

// Installation is the pods of one namespace that run `portico serve` with one -name.
type Installation struct {
	Namespace, Name string
	replicas        []replica // sorted by name
}

// String is safe to print, although whoever makes a pod chooses its -name.
func (i Installation) String() string { return model.Text(i.Namespace+"/"+i.Name, 128) }

// replica is a pod, and its container that runs `portico serve`.
type replica struct {
	*corev1.Pod
	container *corev1.Container
	// flags are NAME=VALUE, with references to the environment as they are written.
	flags []string
}

// Search says which installation is meant. What is empty matches any.
type Search struct {
	// Installation is NAME or NAMESPACE/NAME.
	Installation string
	// Namespace is that of the pods, and Watching one whose Services they must read.
	Namespace, Watching string
	// Selector replaces PodSelector.
	Selector string
}

// Find returns the one installation that matches. A user who may not list the pods of
// all namespaces finds one in the context's.
func (c *Cluster) Find(ctx context.Context, s Search) (Installation, error) {
	name := s.Installation
	if namespace, rest, ok := strings.Cut(name, "/"); ok {
		s.Namespace, name = namespace, rest
	}
	options := metav1.ListOptions{LabelSelector: cmp.Or(s.Selector, PodSelector)}
	pods, err := c.core.Pods(s.Namespace).List(ctx, options)
	if apierrors.IsForbidden(err) && s.Namespace == "" {
		s.Namespace = c.contextNamespace
		pods, err = c.core.Pods(s.Namespace).List(ctx, options)
	}
	if apierrors.IsForbidden(err) {
		return Installation{}, fmt.Errorf("%w: %w", ErrNoInstallation, err)
	}
	if err != nil {
		return Installation{}, err
	}
	found := slices.DeleteFunc(installationsIn(pods.Items), func(i Installation) bool {
		return name != "" && i.Name != name || s.Watching != "" && !i.watches(s.Watching)
	})
	switch len(found) {
	case 0:
		return Installation{}, fmt.Errorf("%w %s", ErrNoInstallation, describeSearch(name, s.Namespace, options.LabelSelector))
	case 1:
		return found[0], nil
	}
	return Installation{}, fmt.Errorf("%w: %s", ErrSeveralInstallations, model.List(found, len(found)))
}

func describeSearch(name, namespace, selector string) string {
	text := "with the label " + selector
	if name != "" {
		text += " and -name=" + name
	}
	return text + " in " + DescribeNamespace(namespace)
}

func installationsIn(pods []corev1.Pod) (found []Installation) {
	for i := range pods {
		r, ok := replicaOf(&pods[i])
		if !ok {
			continue
		}
		name := r.flag("name", annotation.DefaultInstallation)
		at := slices.IndexFunc(found, func(i Installation) bool { return i.Namespace == r.Namespace && i.Name == name })
		if at < 0 {
			at, found = len(found), append(found, Installation{Namespace: r.Namespace, Name: name})
		}
		found[at].replicas = append(found[at].replicas, r)
	}
	return found
}

// replicaOf reports false for a pod that has ended, or that holds only an Envoy.
func replicaOf(pod *corev1.Pod) (replica, bool) {
	if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return replica{}, false
	}
	for i, container := range pod.Spec.Containers {
		words := slices.Concat(container.Command, container.Args)
		if at := slices.Index(words, "serve"); at >= 0 {
			return replica{pod, &pod.Spec.Containers[i], flagsIn(words[at+1:])}, true
		}
	}
	return replica{}, false
}

var flagWord = regexp.MustCompile(`(?s)^--?([a-z].*)$`)

// flagsIn needs no list of flags, which another version may have added to: serve takes no
// argument, so a word that is no flag is the value of the one before.
func flagsIn(words []string) []string {
	flags := []string{}
	for i, word := range words {
		switch match := flagWord.FindStringSubmatch(word); {
		case match == nil:
		case strings.Contains(word, "="):
			flags = append(flags, match[1])
		case i+1 < len(words) && !flagWord.MatchString(words[i+1]):
			flags = append(flags, match[1]+"="+words[i+1])
		default:
			flags = append(flags, match[1]+"=true")
		}
	}
	return flags
}

// flag returns the value that counts, which is the last.
func (r replica) flag(name, byDefault string) string {
	for _, flag := range slices.Backward(r.flags) {
		if value, ok := strings.CutPrefix(flag, name+"="); ok {
			return r.expand(value)
		}
	}
	return byDefault
}

// expand replaces each $(NAME), as the kubelet did, as far as the Pod itself has the value.
func (r replica) expand(text string) string {
	var hostIPs []string
	for _, ip := range r.Status.HostIPs {
		hostIPs = append(hostIPs, ip.IP)
	}
	fields := map[string]string{
		"metadata.name": r.Name, "metadata.namespace": r.Namespace, "spec.nodeName": r.Spec.NodeName,
		"status.podIP": r.Status.PodIP, "status.hostIP": r.Status.HostIP, "status.hostIPs": strings.Join(hostIPs, ","),
	}
	for _, variable := range r.container.Env {
		value, known := variable.Value, variable.ValueFrom == nil
		if !known && variable.ValueFrom.FieldRef != nil {
			value, known = fields[variable.ValueFrom.FieldRef.FieldPath]
		}
		if known {
			text = strings.ReplaceAll(text, "$("+variable.Name+")", value)
		}
	}
	return text
}

func (i Installation) watches(namespace string) bool {
	watched := annotation.SplitList(i.newestFirst()[0].flag("namespace", ""))
	return len(watched) == 0 || slices.Contains(watched, namespace)
}

// newestFirst starts with the running pod that a rollout, if there is one, leads to.
func (i Installation) newestFirst() []replica {
	rank := func(r replica) int {
		if r.Status.Phase == corev1.PodRunning && r.DeletionTimestamp == nil {
			return 0
		}
		return 1
	}
	return slices.SortedStableFunc(slices.Values(i.replicas), func(a, b replica) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), b.CreationTimestamp.Compare(a.CreationTimestamp.Time))
	})
}

// Flags returns those of the newest replica, each as NAME=VALUE.
func (i Installation) Flags() (flags []string) {
	r := i.newestFirst()[0]
	for _, flag := range r.flags {
		flags = append(flags, r.expand(flag))
	}
	return flags
}
