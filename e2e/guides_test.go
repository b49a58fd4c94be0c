package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portico-proxy/portico/e2e/manual"
	"github.com/portico-proxy/portico/e2e/rig"
)

// The addresses and names that the guides use.
const (
	guideAddress  = "203.0.113.7"
	guideClient   = "198.51.100.20"
	guideNLB      = "portico-1a2b.elb.eu-west-1.amazonaws.com"
	guidePrimary  = "10.244.1.5"
	guideStandby  = "10.244.2.8"
	guideHosts    = "db.example.com redis.example.com " + guideNLB
	behindHetzner = "203.0.113.8"
)

// guide is a page, and what it expects of the world around it.
type guide struct {
	page    string
	prepare func(*reader)
	// before has what happens outside the shell, by the heading that it precedes.
	before map[string]func(*reader)
	// missingClient is a program that `make tools` does not fetch. Its commands are
	// left out, and insteadOfClient connects to the same ports.
	missingClient   string
	insteadOfClient func(*reader)
}

// guidesByInstallation has the guides that share a release. The first of each installs it.
var guidesByInstallation = []struct {
	name   string
	guides []guide
}{
	// This one creates Portico's namespace, so it goes first.
	{"host network", []guide{hostNetworkGuide()}},
	{"default", []guide{
		{page: "guides/install.md", prepare: existingDatabase},
		{page: "guides/postgresql.md", prepare: databasePod},
		failoverGuide(),
		{page: "guides/redis-tls.md", prepare: redisPod},
		sshGuide(),
		kafkaGuide(),
		{page: "guides/dns-records.md", prepare: databasePod},
		{page: "guides/gitops.md", prepare: databasePod, before: map[string]func(*reader){"After the sync": func(r *reader) {
			r.run("the sync", manual.Command{Line: "kubectl apply -f services/"})
		}}},
		{page: "guides/postgresql-by-name.md", prepare: databasePod},
		{page: "guides/shared-cluster.md", prepare: databasePod},
	}},
	{"AWS", []guide{{page: "guides/aws.md", prepare: func(r *reader) {
		r.cloud = corev1.LoadBalancerIngress{Hostname: guideNLB}
		existingDatabase(r)
	}}}},
	{"GKE", []guide{{page: "guides/gke.md", prepare: existingDatabase}}},
	{"AKS", []guide{{page: "guides/aks.md", prepare: existingDatabase}}},
	{"Hetzner", []guide{{page: "guides/hetzner.md", prepare: func(r *reader) {
		startProxyProtocolBalancer(r)
		existingDatabase(r)
	}}}},
	{"MetalLB", []guide{{page: "guides/metallb.md", prepare: existingDatabase}}},
}

// TestGuides types the guides' commands into a shell, and compares their output with the
// page's. The chart, kubectl, Envoy, PostgreSQL and Redis are real. No cloud or DNS provider is.
func TestGuides(t *testing.T) {
	t.Parallel()
	if !rig.Alone(t) {
		return
	}
	ip := rig.Tool(t, "ip")
	rig.Output(t, ip, "address", "add", guideClient, "dev", "lo")
	rig.Output(t, ip, "route", "add", "local", "203.0.113.0/24", "dev", "lo", "src", guideClient)
	kubelet := rig.NewKubelet(t)
	kubelet.Resolve(t, guideHosts, netip.MustParseAddr(guideAddress))
	startPostgreSQL(t, postgresAt(guidePrimary), "initdb", "-U", "postgres", "--no-locale", "--wal-segsize=1")

	env := rig.StartCluster(t).Env(t)
	env.Namespace, env.Home = "shop", "portico"
	env.Create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: env.Namespace}})
	node := env.Node("a", netip.MustParseAddr(guideAddress))
	for _, each := range guidesByInstallation {
		ok := t.Run(each.name, func(t *testing.T) {
			r := &reader{
				installation: &installation{Env: env.For(t), t: t, kubelet: kubelet, name: "portico", node: node},
				cloud:        corev1.LoadBalancerIngress{IP: guideAddress}, envoyAddress: guideAddress,
			}
			for _, g := range each.guides {
				r.follow(g)
			}
			r.stopPod()
			rig.Output(t, rig.Tool(t, "helm"), "uninstall", r.name, "--namespace="+r.Home, "--kubeconfig="+r.Admin.Kubeconfig(t))
		})
		if !ok {
			return // Its release is in the way of the next.
		}
	}
}

func postgresAt(address string) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr(address), postgresPort)
}

// podAt makes a pod stand for a server that is already running.
func podAt(address string) rig.PodOption {
	return func(p *corev1.Pod) { p.Status.PodIP, p.Status.PodIPs = address, []corev1.PodIP{{IP: address}} }
}

func databasePod(r *reader) { r.Pod("db-0", "db", podAt(guidePrimary)) }

func existingDatabase(r *reader) {
	databasePod(r)
	r.Service("db", rig.ClusterIP, rig.Ports(corev1.ServicePort{Port: postgresPort}))
}

func redisPod(r *reader) {
	pod := r.Pod("redis-0", "redis")
	rig.Start(r.t, rig.Command{Path: rig.Tool(r.t, "redis-server"), Dir: rig.Dir(r.t), Args: []string{"--bind", pod.String(), "--protected-mode", "no"}})
}

// startProxyProtocolBalancer puts a proxy in front of Envoy, as Hetzner does.
func startProxyProtocolBalancer(r *reader) {
	r.envoyAddress = behindHetzner
	config := fmt.Sprintf("global\n maxconn 100\nlisten db\n bind %s\n server envoy %s send-proxy-v2\n", postgresAt(guideAddress), postgresAt(behindHetzner))
	rig.Start(r.t, rig.Command{Path: rig.Tool(r.t, "haproxy"), Args: []string{"-f", rig.File(r.t, "haproxy.cfg", config)}})
}

func failoverGuide() guide {
	var first, second *rig.Pod
	return guide{
		page: "guides/postgresql-failover.md",
		prepare: func(r *reader) {
			startPostgreSQL(r.t, postgresAt(guideStandby), "pg_basebackup", "-h", guidePrimary, "-U", "postgres", "--write-recovery-conf", "--checkpoint=fast")
			first, second = r.Pod("db-0", "db", podAt(guidePrimary), primary), r.Pod("db-1", "db", podAt(guideStandby))
		},
		before: map[string]func(*reader){"Fail over": func(r *reader) {
			waitAnswer(r.t, postgresAt(guideStandby), "select pg_promote()", "t")
			first.SetLabel("role", "replica")
			second.SetLabel("role", "primary")
		}},
	}
}

func guidePort(port uint16) rig.Target { return rig.At(netip.MustParseAddr(guideAddress), port) }

func mockPod(r *reader, name, app string, port uint16) *rig.Pod {
	pod := r.Pod(name, app)
	pod.Listen(port)
	return pod
}

func hostNetworkGuide() guide {
	var pod *rig.Pod
	return guide{
		page: "guides/host-network.md", missingClient: "dig",
		prepare: func(r *reader) { pod = mockPod(r, "dns-0", "dns", 53) },
		insteadOfClient: func(r *reader) {
			rig.Reaches(r.t, guidePort(53).UDP(), pod)
			rig.Reaches(r.t, guidePort(53), pod)
		},
	}
}

func sshGuide() guide {
	var pod *rig.Pod
	return guide{
		page: "guides/ssh.md", missingClient: "ssh",
		prepare: func(r *reader) { pod = mockPod(r, "bastion-0", "bastion", 22) },
		insteadOfClient: func(r *reader) {
			rig.Reaches(r.t, guidePort(2222), pod)
			rig.Denied(r.t, guidePort(2222).From(rig.Addr()))
		},
	}
}

func kafkaGuide() guide {
	var first, second *rig.Pod
	return guide{
		page: "guides/kafka.md", missingClient: "kcat",
		prepare: func(r *reader) {
			first, second = mockPod(r, "kafka-0", "kafka", 9094), mockPod(r, "kafka-1", "kafka", 9094)
		},
		insteadOfClient: func(r *reader) {
			rig.Reaches(r.t, guidePort(9094), first, second)
			rig.Reaches(r.t, guidePort(9100), first)
			rig.Reaches(r.t, guidePort(9101), second)
		},
	}
}

// TestHelmExamples renders the chart with the values that the pages show, in a command or as a file.
func TestHelmExamples(t *testing.T) {
	t.Parallel()
	pages, err := filepath.Glob(filepath.Join(rig.Root(), "docs", "*", "*.md"))
	rig.Must(t, err)
	setFlag, rendered := regexp.MustCompile(`--set '?([^' ]+)`), map[string]bool{}
	for _, page := range pages {
		text, err := os.ReadFile(page)
		rig.Must(t, err)
		for _, block := range manual.Blocks(string(text)) {
			var examples []string
			if block.FileName() == "values.yaml" {
				examples = append(examples, "--values="+rig.File(t, "values.yaml", block.Text))
			}
			for _, c := range block.Commands() {
				var values []string
				for _, m := range setFlag.FindAllStringSubmatch(c.Line, -1) {
					values = append(values, m[1])
				}
				if strings.Contains(c.Line, "deploy/chart") && values != nil {
					examples = append(examples, "--set="+strings.Join(values, ","))
				}
			}
			for _, flag := range examples {
				if rendered[flag] {
					continue
				}
				rendered[flag] = true
				if result := renderChart(t, "portico", flag); result.Code != 0 {
					t.Errorf("%s: %s: %s", filepath.Base(page), flag, result.Stderr)
				}
			}
		}
	}
	if len(rendered) == 0 {
		t.Error("no page has an example")
	}
}
