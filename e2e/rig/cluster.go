package rig

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// defaultNode is where pods run unless a test says otherwise. It has no address
// and is not Ready.
const defaultNode = "default"

// Cluster is etcd, an API server with RBAC, and the controllers for
// EndpointSlices, Endpoints and garbage.
type Cluster struct {
	// Client and Admin may do anything.
	Client client.WithWatch
	Admin  Account
	// The processes are nil in the shared cluster, which no test may disturb.
	Etcd, API, Controllers *Process
	// EtcdURL is where etcd serves clients.
	EtcdURL string
}

// Account is a way into a cluster.
type Account struct {
	Address   netip.AddrPort
	Authority string // PEM
	Token     string
	Namespace string
}

// Config returns the account as a client's configuration.
func (a Account) Config() *rest.Config {
	return &rest.Config{
		Host: "https://" + a.Address.String(), BearerToken: a.Token, QPS: -1,
		TLSClientConfig: rest.TLSClientConfig{CAData: []byte(a.Authority)},
		WarningHandler:  rest.NoWarnings{},
	}
}

// YAML returns the account as a kubeconfig that refers to no file.
func (a Account) YAML() string {
	return string(sure(clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"rig": {Server: a.Config().Host, CertificateAuthorityData: []byte(a.Authority)}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"rig": {Token: a.Token}},
		Contexts:       map[string]*clientcmdapi.Context{"rig": {Cluster: "rig", AuthInfo: "rig", Namespace: a.Namespace}},
		CurrentContext: "rig",
	})))
}

// Kubeconfig writes YAML to a file, and returns its path.
func (a Account) Kubeconfig(t testing.TB) string {
	t.Helper()
	return File(t, "kubeconfig", a.YAML())
}

// StartCluster starts a cluster for this test alone, with extra flags for its
// API server. That costs several seconds of CPU: prefer New.
func StartCluster(t testing.TB, apiFlags ...string) *Cluster {
	t.Helper()
	return startCluster(t, func(etcd netip.AddrPort) netip.AddrPort { return etcd }, apiFlags)
}

// StartClusterWithEtcdProxy is StartCluster with a Proxy between the API server and etcd.
func StartClusterWithEtcdProxy(t testing.TB, apiFlags ...string) (c *Cluster, proxy *Proxy) {
	t.Helper()
	c = startCluster(t, func(etcd netip.AddrPort) netip.AddrPort {
		proxy = NewProxy(t, etcd)
		return proxy.Address
	}, apiFlags)
	return c, proxy
}

func startCluster(t testing.TB, wayTo func(etcd netip.AddrPort) netip.AddrPort, apiFlags []string) *Cluster {
	t.Helper()
	etcd, api, controllers := clusterTools(t)
	authority := NewAuthority()
	c := connect(t, Account{Address: loopback(Port()), Authority: authority.PEM, Token: rand.Text()})
	etcdAddress := loopback(Port())
	c.EtcdURL = "http://" + etcdAddress.String()

	peer := "http://" + loopback(Port()).String()
	c.Etcd = Start(t, Command{Path: etcd, Args: []string{
		"--data-dir=" + Dir(t), "--unsafe-no-fsync", "--logger=zap", "--log-level=error",
		"--listen-client-urls=" + c.EtcdURL, "--advertise-client-urls=" + c.EtcdURL,
		"--listen-peer-urls=" + peer, "--initial-advertise-peer-urls=" + peer, "--initial-cluster=default=" + peer,
		"--heartbeat-interval=40", "--election-timeout=200",
	}})
	// An API server that finds no etcd backs off for a second.
	c.Etcd.await(func() error { _, err := Get(c.EtcdURL + "/health"); return err })

	certificate, key := authority.Files(t, "127.0.0.1")
	c.API = Start(t, Command{Path: api, Env: []string{"GOGC=300"}, Args: append([]string{
		"--etcd-servers=http://" + wayTo(etcdAddress).String(),
		"--bind-address=127.0.0.1", fmt.Sprint("--secure-port=", c.Admin.Address.Port()),
		"--advertise-address=" + Addr().String(), "--endpoint-reconciler-type=none",
		"--tls-cert-file=" + certificate, "--tls-private-key-file=" + key,
		"--token-auth-file=" + File(t, "tokens", c.Admin.Token+",admin,admin,system:masters\n"),
		"--authorization-mode=RBAC", "--service-account-issuer=rig",
		"--service-account-key-file=" + key, "--service-account-signing-key-file=" + key,
		"--service-cluster-ip-range=10.96.0.0/16,fd00:96::/108",
		fmt.Sprintf("--service-node-port-range=%d-%d", firstNodePort, lastNodePort),
		// No controller here makes default accounts, or lifts a new Node's taint.
		"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
		"--enable-priority-and-fairness=false", "--allow-privileged",
	}, apiFlags...)})
	c.WaitReady()
	Must(t, c.Client.Create(context.Background(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: defaultNode}}))

	c.Controllers = Start(t, Command{Path: controllers, Args: []string{
		"--kubeconfig=" + c.Admin.Kubeconfig(t), "--leader-elect=false", "--secure-port=0",
		"--controllers=endpointslice-controller,endpoints-controller,garbage-collector-controller",
		"--kube-api-qps=1000", "--kube-api-burst=1000",
	}})
	return c
}

// WaitReady waits for the API server of a private cluster, as after a restart.
func (c *Cluster) WaitReady() {
	c.API.t.Helper()
	httpClient, err := rest.HTTPClientFor(c.Admin.Config())
	Must(c.API.t, err)
	c.API.await(func() error { _, err := get(httpClient, c.Admin.Config().Host+"/readyz"); return err })
}

func clusterTools(t testing.TB) (etcd, api, controllers string) {
	t.Helper()
	needIsolation(t)
	return Tool(t, "etcd"), Tool(t, "kube-apiserver"), Tool(t, "kube-controller-manager")
}

// quiet keeps controller-runtime from complaining that it has no logger.
var quiet = sync.OnceFunc(func() { log.SetLogger(logr.Discard()) })

func connect(t testing.TB, admin Account) *Cluster {
	t.Helper()
	quiet()
	c, err := client.NewWithWatch(admin.Config(), client.Options{})
	Must(t, err)
	return &Cluster{Client: c, Admin: admin}
}

// lentVariable names the folder through which a test that runs Alone reaches the
// shared cluster. A Unix socket crosses network namespaces.
const lentVariable = "PORTICO_RIG_CLUSTER"

var shared struct {
	once    sync.Once
	cluster *Cluster
}

// Shared returns the cluster that all tests share, and starts it at first use.
func Shared(t testing.TB) *Cluster {
	t.Helper()
	clusterTools(t)
	shared.once.Do(func() {
		if dir := os.Getenv(lentVariable); dir != "" {
			shared.cluster = borrowShared(outliving{t}, dir)
			return
		}
		c := StartCluster(outliving{t})
		shared.cluster = &Cluster{Client: c.Client, Admin: c.Admin}
	})
	if shared.cluster == nil {
		t.Fatal("the shared cluster did not start: see the first test that used it")
	}
	return shared.cluster
}

// outliving leaves what a test starts to the end of the namespaces.
type outliving struct{ testing.TB }

func (outliving) Cleanup(func()) {}

// lendShared returns the setting of lentVariable.
func lendShared(t testing.TB) string {
	t.Helper()
	admin, dir := Shared(t).Admin, Dir(t)
	Must(t, os.WriteFile(filepath.Join(dir, "admin"), sure(json.Marshal(admin)), 0o600))
	forward(t, listen(t, "unix", filepath.Join(dir, "api")), net.TCPAddrFromAddrPort(admin.Address))
	return lentVariable + "=" + dir
}

func borrowShared(t testing.TB, dir string) *Cluster {
	t.Helper()
	raw, err := os.ReadFile(filepath.Join(dir, "admin"))
	Must(t, err)
	var admin Account
	Must(t, json.Unmarshal(raw, &admin))
	admin.Address = loopback(Port())
	forward(t, listen(t, "tcp", admin.Address.String()), &net.UnixAddr{Net: "unix", Name: filepath.Join(dir, "api")})
	return connect(t, admin)
}
