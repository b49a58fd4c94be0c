package e2e

import "testing"

func TestChartTellsPorticoEnvoysSize(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		"topology=sidecar": "1Gi 2",
		"envoy.resources.limits.cpu=3,envoy.resources.limits.memory=400M": "400M 3",
		"envoy.budgets=false":         " ",
		"envoy.resources.limits=null": " ",
	} {
		portico := containerNamed(renderedPod(t, "deployment.yaml", values), "portico")
		if got := flagValue(portico, "-envoy-memory") + " " + flagValue(portico, "-envoy-workers"); got != want {
			t.Errorf("%s: got %q, want %q", values, got, want)
		}
	}
}

func TestChartUpgradeAddsNoBudgetsBesideRunningEnvoys(t *testing.T) {
	t.Parallel()
	i := newInstallation(t)
	for _, step := range []struct{ verb, budgets, want string }{
		{"install", "false", ""}, {"upgrade", "auto", ""}, {"upgrade", "true", "1Gi"}, {"upgrade", "auto", "1Gi"},
	} {
		// The third step adds budgets, which may close connections and so needs consent.
		i.helm(step.verb, "--set=topology=central,central.closeConnectionsAtRevision=3,envoy.budgets="+step.budgets)
		if got := flagValue(containerNamed(i.deployment("-xds").Spec.Template.Spec, "portico"), "-envoy-memory"); got != step.want {
			t.Fatalf("%s with %s: -envoy-memory is %q, want %q", step.verb, step.budgets, got, step.want)
		}
	}
}
