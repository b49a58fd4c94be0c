package rig

import (
	"context"
	"crypto/rand"
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Env is one test's view of one namespace.
type Env struct {
	*Cluster
	Namespace string
	// Home is the namespace of the test's Portico: its account, Leases and Secrets.
	Home string

	t       testing.TB
	watched *[]string // Namespace and its siblings
}

// New makes a namespace and a home for Portico in the shared cluster.
func New(t testing.TB) *Env {
	t.Helper()
	return Shared(t).Env(t)
}

// Env is New in this cluster.
func (c *Cluster) Env(t testing.TB) *Env {
	t.Helper()
	return c.env(t, unique("test"))
}

// In returns a namespace of the same name in another cluster.
func (e *Env) In(c *Cluster) *Env {
	e.t.Helper()
	return c.env(e.t, e.Namespace)
}

func (c *Cluster) env(t testing.TB, name string) *Env {
	t.Helper()
	e := &Env{Cluster: c, Namespace: name, Home: name + "-home", t: t, watched: &[]string{name}}
	e.createNamespace(e.Namespace)
	e.createNamespace(e.Home)
	return e
}

// Sibling makes one more namespace, which a Portico started later watches too.
func (e *Env) Sibling(suffix string) *Env {
	e.t.Helper()
	sibling := *e
	sibling.Namespace += "-" + suffix
	e.createNamespace(sibling.Namespace)
	*e.watched = append(*e.watched, sibling.Namespace)
	return &sibling
}

// AtHome returns the view of Home, which Portico does not watch for Services.
func (e *Env) AtHome() *Env {
	home := *e
	home.Namespace = e.Home
	return &home
}

// Watched returns the namespace and its siblings.
func (e *Env) Watched() []string { return slices.Clone(*e.watched) }

func (e *Env) createNamespace(name string) {
	e.t.Helper()
	e.Create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
}

// Meta names an object in the namespace.
func (e *Env) Meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: e.Namespace, Name: name}
}

// Create creates an object.
func (e *Env) Create(object client.Object) {
	e.t.Helper()
	Must(e.t, e.Client.Create(context.Background(), object))
}

// Refresh replaces an object by its latest state.
func (e *Env) Refresh(object client.Object) {
	e.t.Helper()
	key := client.ObjectKeyFromObject(object)
	// Decoding merges, and would keep what has been removed since.
	reflect.ValueOf(object).Elem().SetZero()
	Must(e.t, e.Client.Get(context.Background(), key, object))
}

// List reads the objects of a kind in the namespace.
func (e *Env) List(list client.ObjectList) {
	e.t.Helper()
	Must(e.t, e.Client.List(context.Background(), list, client.InNamespace(e.Namespace)))
}

// Update refreshes an object, calls edit, and writes it back, again if somebody
// else wrote first.
func (e *Env) Update(object client.Object, edit func()) {
	e.t.Helper()
	e.update(object, edit, func() error { return e.Client.Update(context.Background(), object) })
}

// UpdateStatus is Update for an object's status.
func (e *Env) UpdateStatus(object client.Object, edit func()) {
	e.t.Helper()
	e.update(object, edit, func() error { return e.Client.Status().Update(context.Background(), object) })
}

func (e *Env) update(object client.Object, edit func(), write func() error) {
	e.t.Helper()
	Eventually(e.t, func() error {
		e.t.Helper()
		e.Refresh(object)
		edit()
		err := write()
		if !apierrors.IsConflict(err) {
			Must(e.t, err)
		}
		return err
	})
}

// Delete deletes an object at once.
func (e *Env) Delete(object client.Object) {
	e.t.Helper()
	Must(e.t, e.Client.Delete(context.Background(), object, client.GracePeriodSeconds(0)))
}

// Kubectl runs kubectl as the administrator, in the namespace.
func (e *Env) Kubectl(args ...string) Result {
	e.t.Helper()
	admin := e.Admin
	admin.Namespace = e.Namespace
	return Run(e.t, Command{Path: Tool(e.t, "kubectl"), Args: args, Env: []string{
		"KUBECONFIG=" + admin.Kubeconfig(e.t), "KUBECACHEDIR=" + Dir(e.t),
	}})
}

func unique(prefix string) string { return prefix + "-" + strings.ToLower(rand.Text()[:6]) }
