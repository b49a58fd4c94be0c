package rig

import (
	"context"
	"fmt"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Right is one permission. It holds in the watched namespaces unless it says
// otherwise.
type Right struct {
	verbs, resource, name string
	home, everywhere      bool
}

// May allows a comma list of verbs on a resource, such as "services/status".
func May(verbs, resource string) Right {
	return Right{verbs: verbs, resource: resource, everywhere: resource == "nodes"}
}

// Named limits the right to one object.
func (r Right) Named(name string) Right { r.name = name; return r }

// AtHome moves the right to Portico's own namespace.
func (r Right) AtHome() Right { r.home = true; return r }

// Everywhere extends the right to all namespaces.
func (r Right) Everywhere() Right { r.everywhere = true; return r }

// Read allows get, list and watch.
func Read(resource string) Right { return May("get,list,watch", resource) }

// ReadOnly returns the least rights that do the main job, and more.
func ReadOnly(more ...Right) []Right {
	return append([]Right{Read("services"), Read("endpointslices")}, more...)
}

// WithStatus returns ReadOnly, the rights for conditions, Events and Leases, and
// more.
func WithStatus(more ...Right) []Right {
	return append(ReadOnly(
		May("update,patch", "services/status"),
		May("create", "events"),
		May("get,list,watch,create,update,delete", "leases").AtHome(),
	), more...)
}

var groups = map[string]string{"endpointslices": "discovery.k8s.io", "leases": "coordination.k8s.io"}

// Account makes a ServiceAccount in Home that has exactly these rights.
func (e *Env) Account(rights ...Right) Account {
	e.t.Helper()
	name := unique("portico")
	e.Create(&corev1.ServiceAccount{ObjectMeta: e.AtHome().Meta(name)})

	byNamespace := map[string][]rbacv1.PolicyRule{}
	for _, right := range rights {
		rule := rbacv1.PolicyRule{
			Verbs: strings.Split(right.verbs, ","), APIGroups: []string{groups[right.resource]},
			Resources: []string{right.resource}, ResourceNames: strings.Fields(right.name),
		}
		namespaces := e.Watched()
		if right.everywhere {
			namespaces = []string{metav1.NamespaceAll}
		} else if right.home {
			namespaces = []string{e.Home}
		}
		for _, namespace := range namespaces {
			byNamespace[namespace] = append(byNamespace[namespace], rule)
		}
	}
	for namespace, rules := range byNamespace {
		e.grant(name, namespace, rules)
	}
	return e.AccountOf(e.Home, name)
}

// AccountOf returns a way in as an existing ServiceAccount.
func (e *Env) AccountOf(namespace, name string) Account {
	e.t.Helper()
	request := &authenticationv1.TokenRequest{}
	owner := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	Must(e.t, e.Client.SubResource("token").Create(context.Background(), owner, request))
	account := e.Admin
	account.Token, account.Namespace = request.Status.Token, namespace
	return account
}

// grant returns once the authorizer, which reads from a cache, knows the rules.
func (e *Env) grant(account, namespace string, rules []rbacv1.PolicyRule) {
	e.t.Helper()
	meta := metav1.ObjectMeta{Namespace: namespace, Name: account}
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: e.Home, Name: account}}
	if namespace == metav1.NamespaceAll {
		e.Create(&rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules})
		e.Create(&rbacv1.ClusterRoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: account}})
	} else {
		e.Create(&rbacv1.Role{ObjectMeta: meta, Rules: rules})
		e.Create(&rbacv1.RoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: account}})
	}

	rule := rules[0]
	resource, subresource, _ := strings.Cut(rule.Resources[0], "/")
	Eventually(e.t, func() error {
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User: "system:serviceaccount:" + e.Home + ":" + account,
			ResourceAttributes: &authorizationv1.ResourceAttributes{
				Namespace: namespace, Verb: rule.Verbs[0], Group: rule.APIGroups[0],
				Resource: resource, Subresource: subresource, Name: strings.Join(rule.ResourceNames, ""),
			},
		}}
		if e.Create(review); !review.Status.Allowed {
			return fmt.Errorf("%s is not granted %v", account, rule.String())
		}
		return nil
	})
}
