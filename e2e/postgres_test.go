package e2e

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/portico-proxy/portico/e2e/rig"
)

const postgresPort = 5432

func psql(t *testing.T, server netip.AddrPort, statement string) rig.Command {
	return rig.Command{Path: rig.Tool(t, "psql"), Args: []string{"-XAt", "-c", statement, fmt.Sprintf("postgres://postgres@%s?sslmode=disable", server)}}
}

// waitAnswer waits until a statement has the wanted result.
func waitAnswer(t *testing.T, server netip.AddrPort, statement, want string) {
	t.Helper()
	rig.Becomes(t, statement, want, func() string {
		result := rig.Run(t, psql(t, server, statement))
		return strings.TrimSpace(result.Stdout + result.Stderr)
	})
}

// startPostgreSQL runs a server on the data that a program prepares.
func startPostgreSQL(t *testing.T, at netip.AddrPort, prepare string, args ...string) {
	t.Helper()
	data := filepath.Join(rig.Dir(t), "data")
	if result := rig.Run(t, rig.Command{Path: rig.Tool(t, prepare), Args: append(args, "--no-sync", "-D", data), NotRoot: true}); result.Code != 0 {
		t.Fatalf("%s: %s%s", prepare, result.Stdout, result.Stderr)
	}
	rig.Start(t, rig.Command{Path: rig.Tool(t, "postgres"), NotRoot: true, Args: []string{
		"-D", data, "-F", "-h", at.Addr().String(), "-p", fmt.Sprint(at.Port()), "-k", "", "-c", "dynamic_shared_memory_type=mmap", "-c", "shared_buffers=4MB",
		"-c", "hba_file=" + rig.File(t, "hba", "host all all all trust\nhost replication all all trust\n"),
	}})
	waitAnswer(t, at, "select 1", "1")
}

// A primary and its streaming standby change roles. The old primary keeps running
// and would take writes, so only Envoy can end its client's session.
func testPostgreSQL(t *testing.T, env *rig.Env, both replicas) {
	a, b := env.Pod("pg-a", "pg", primary), env.Pod("pg-b", "pg")
	direct := func(pod *rig.Pod) netip.AddrPort { return netip.AddrPortFrom(pod.Addr, postgresPort) }
	startPostgreSQL(t, direct(a), "initdb", "-U", "postgres", "--no-locale", "--wal-segsize=1")
	startPostgreSQL(t, direct(b), "pg_basebackup", "-h", a.String(), "-U", "postgres", "--write-recovery-conf", "--checkpoint=fast")

	s := activeService(env, "pg", "exclusive", selectsPrimary, func(s *corev1.Service) { s.Spec.Ports[0].TargetPort = intstr.FromInt32(postgresPort) })
	const whoIsIt = "select host(inet_server_addr()), pg_is_in_recovery()"
	var sessions []*rig.Process
	for _, p := range both {
		waitAnswer(t, p.At(s.NodePort()).AddrPort, whoIsIt, a.String()+"|f")
		sessions = append(sessions, rig.Start(t, psql(t, p.At(s.NodePort()).AddrPort, "select pg_sleep(3600)")))
	}
	waitAnswer(t, direct(a), "select count(*) from pg_stat_activity where wait_event = 'PgSleep'", "2")
	waitAnswer(t, both[0].At(s.NodePort()).AddrPort, "create table kept as select 42 as n", "SELECT 1")
	waitAnswer(t, direct(b), "select n from kept", "42")

	waitAnswer(t, direct(b), "select pg_promote()", "t")
	a.SetLabel("role", "replica")
	b.SetLabel("role", "primary")
	for i, session := range sessions {
		if session.Wait(); !strings.Contains(session.Log(), "connection to server was lost") {
			t.Errorf("the session ended with: %s", session.Log())
		}
		waitAnswer(t, both[i].At(s.NodePort()).AddrPort, whoIsIt, b.String()+"|f")
	}
	waitAnswer(t, both[1].At(s.NodePort()).AddrPort, "update kept set n = 43", "UPDATE 1")
	waitAnswer(t, direct(a), "select n from kept", "42")
}
