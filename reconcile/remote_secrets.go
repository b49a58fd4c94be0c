package reconcile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/kube"
	"github.com/portico-proxy/portico/internal/plan"
)

const (
	clusterLabel    = "portico/cluster"
	reachAnnotation = "portico/reach"
	kubeconfigKey   = "kubeconfig"
)

// secret is what a Secret says of a remote cluster.
type secret struct {
	name, label, reach, kubeconfig string
}

// followRemotes is the reader of the remote clusters. It keeps one remote running for each
// cluster that a Secret names. It calls listed once the planner has a fact of each cluster
// in the first list of Secrets, or that list cannot be had.
func (c Cluster) followRemotes(ctx context.Context, w *watches, in *inbox, listed func()) {
	secrets := map[string]secret{}
	remotes := map[string]*remote{}
	update := func() {
		wanted := byCluster(secrets, w.log)
		for name, r := range remotes {
			if _, stays := wanted[name]; !stays {
				r.remove()
				delete(remotes, name)
			}
		}
		for name, s := range wanted {
			if remotes[name] == nil {
				remotes[name] = newRemote(name, c, in)
			}
			remotes[name].use(ctx, s)
		}
	}

	var firstRemotes []<-chan struct{}
	secretsListed := make(chan struct{})
	markListed := sync.OnceFunc(func() {
		for _, r := range remotes {
			firstRemotes = append(firstRemotes, r.reported)
		}
		close(secretsListed)
	})
	var waiting sync.WaitGroup
	defer waiting.Wait()
	waiting.Go(func() {
		if w.awaitOptional(ctx, secretsListed, "the Secrets of remote clusters") {
			awaitAll(ctx, firstRemotes...)
		}
		listed()
	})

	kube.Watch[*corev1.Secret, secret]{
		List: &corev1.SecretList{}, Namespace: c.Home, Labels: clusterLabel, Optional: true,
		Parse: func(o *corev1.Secret) secret {
			return secret{o.Name, o.Labels[clusterLabel], o.Annotations[reachAnnotation], string(o.Data[kubeconfigKey])}
		},
		Replace: func(all []secret) {
			clear(secrets)
			for _, s := range all {
				secrets[s.name] = s
			}
			update()
			markListed()
		},
		Put:    func(s secret) { secrets[s.name] = s; update() },
		Delete: func(s secret) { delete(secrets, s.name); update() },
		Forbidden: func(err error) {
			w.log.Warn("a Service names a remote cluster, but Portico may not read Secrets", zap.Error(err))
			markListed()
		},
	}.Run(ctx, w.client, w.log)

	for _, r := range remotes {
		if errors.Is(context.Cause(ctx), errUnused) {
			r.remove()
		} else {
			r.stop() // Once still has to plan from their facts.
		}
	}
}

// byCluster picks each cluster's Secret. Of two, the first by name counts, so a
// second may be made before the first is deleted.
func byCluster(secrets map[string]secret, log *zap.Logger) map[string]secret {
	picked := map[string]secret{}
	for _, key := range slices.Sorted(maps.Keys(secrets)) {
		name, err := annotation.ParseClusterName(secrets[key].label)
		if earlier, taken := picked[name]; taken {
			err = fmt.Errorf("the Secret %s is for the same cluster", earlier.name)
		}
		if err != nil {
			log.Warn("ignoring a remote cluster's Secret", zap.String("secret", key), zap.Error(err))
			continue
		}
		picked[name] = secrets[key]
	}
	return picked
}

// connect returns a client for the cluster. Its errors end up on Services, so
// they repeat nothing of the kubeconfig.
func (s secret) connect() (*kube.Client, plan.Reach, error) {
	reach, err := plan.ParseReach(s.reach)
	if err != nil {
		return nil, "", err
	}
	config, err := clientcmd.Load([]byte(s.kubeconfig))
	if err != nil || len(config.Clusters) == 0 {
		return nil, "", fmt.Errorf("its key %s does not hold a kubeconfig", kubeconfigKey)
	}
	if field := externalReference(config); field != "" {
		return nil, "", fmt.Errorf("its kubeconfig uses %s, and Portico runs and reads nothing for a Secret; put a token or certificate data in it", field)
	}
	client, err := kube.New(clientcmd.NewNonInteractiveClientConfig(*config, "", &clientcmd.ConfigOverrides{}, nil))
	if err != nil {
		return nil, "", errors.New("its kubeconfig is not usable; it needs a current-context with a server, and valid certificate data")
	}
	return client, reach, nil
}

// externalReference names a field that would make client-go run a program or read
// a file of Portico's, such as its own token.
func externalReference(config *clientcmdapi.Config) string {
	var fields []string
	check := func(field string, set bool) {
		if set {
			fields = append(fields, field)
		}
	}
	for _, user := range config.AuthInfos {
		check("exec", user.Exec != nil)
		check("auth-provider", user.AuthProvider != nil)
		check("tokenFile", user.TokenFile != "")
		check("client-certificate", user.ClientCertificate != "")
		check("client-key", user.ClientKey != "")
	}
	for _, cluster := range config.Clusters {
		check("certificate-authority", cluster.CertificateAuthority != "")
	}
	if len(fields) == 0 {
		return ""
	}
	return slices.Min(fields)
}
