// Package rig runs the real thing for tests: etcd, the API server, the
// controller manager, the portico binary and Envoy, with mock pods and no
// kubelet. It knows Portico only by its public surface.
//
//	func TestMain(m *testing.M) { rig.Main(m) }
//
//	func TestUnreadyPodGetsNothing(t *testing.T) {
//		t.Parallel()
//		env := rig.New(t)
//		a, b := env.Pod("a", "web"), env.Pod("b", "web")
//		web := env.Service("web", rig.Expose("true"))
//		portico := env.Portico(rig.Options{})
//		envoy := portico.Envoy()
//
//		port := portico.At(web.NodePort())
//		rig.Reaches(t, port, a, b)
//		held := rig.Hold(t, port)
//
//		b.SetReady(false)
//		rig.Reaches(t, port, a)
//		envoy.WaitDrained()
//		held.Check()
//	}
//
// [Main] moves the test binary into network and process namespaces of its own,
// so no packet and no process gets out. Tests share one cluster, and run in
// parallel by keeping apart: each takes its own namespaces ([New]), addresses
// ([Addr]) and ports ([Port]), and each Portico watches only those namespaces.
// A test that stops the API server, or watches all namespaces, starts a cluster
// of its own ([StartCluster]). One that needs well-known ports or nftables
// takes a network of its own ([Alone]).
//
// Helpers fail the test when they cannot do their job, so call them from its
// goroutine. What they start ends with the test, and a failed test prints the
// logs of its processes.
//
// The environment may set:
//
//	PORTICO_TOOLS   the folder that `make tools` filled (default .tools)
//	PORTICO_BIN     a portico binary, in place of building one
//	PORTICO_ENVOY   an Envoy binary
//	CI              "true" fails a test that would be skipped
package rig
