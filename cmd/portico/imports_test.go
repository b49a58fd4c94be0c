package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const (
	module = "github.com/portico-proxy/portico/"
	root   = "../.."
)

// TestImportArrows holds what each stage must not know, also by way of another package.
func TestImportArrows(t *testing.T) {
	t.Parallel()
	var (
		kubernetes = []string{"k8s.io/", "sigs.k8s.io/controller-runtime"}
		clients    = []string{"k8s.io/client-go", "sigs.k8s.io/controller-runtime"}
		protos     = []string{"github.com/envoyproxy/", "google.golang.org/grpc"}
	)
	banned := map[string][]string{
		"internal/model":             {""}, // anything outside the standard library
		"internal/annotation":        slices.Concat(clients, protos, []string{module + "internal/plan"}),
		"internal/plan":              slices.Concat(clients, protos),
		"internal/manifest":          slices.Concat(clients, protos, []string{module + "internal/plan"}),
		"internal/status":            slices.Concat(clients, protos),
		"internal/report":            slices.Concat(clients, protos),
		"internal/sidecar":           slices.Concat(kubernetes, protos),
		"internal/replica":           protos,
		"internal/controller/status": protos,
		"envoy":                      slices.Concat(kubernetes, []string{module + "xds", module + "internal/plan"}),
		"xds":                        slices.Concat(kubernetes, []string{module + "envoy", module + "reconcile", module + "internal/model"}),
		"reconcile":                  slices.Concat(protos, []string{module + "xds"}),
	}
	output, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", `{{if not .Standard}}{{.ImportPath}} {{join .Deps " "}}{{end}}`, ".").Output()
	if err != nil {
		t.Fatal(err)
	}
	deps := map[string][]string{} // of every package outside the standard library
	for line := range strings.Lines(string(output)) {
		words := strings.Fields(line)
		deps[words[0]] = words[1:]
	}
	for name, prefixes := range banned {
		if deps[module+name] == nil {
			t.Errorf("%s is not part of the program", name)
		}
		for _, prefix := range prefixes {
			for _, dep := range deps[module+name] {
				if deps[dep] != nil && strings.HasPrefix(dep, prefix) {
					t.Errorf("%s depends on %s", name, dep)
					break
				}
			}
		}
	}
}

func TestPureStagesDoNoIOAndReadNoClock(t *testing.T) {
	t.Parallel()
	impure := []string{"os.", "http.", "exec.", "rand.", "zap.", "net.Dial", "net.Listen", "net.Lookup", "time.Now", "time.Since", "time.Until", "time.After", "time.Sleep", "time.NewT"}
	for _, dir := range []string{"internal/model", "internal/annotation", "internal/plan", "internal/status", "internal/disruption", "envoy"} {
		for _, file := range sourceOf(t, dir) {
			for node := range ast.Preorder(file) {
				selector, ok := node.(*ast.SelectorExpr)
				if !ok {
					continue
				}
				if x, ok := selector.X.(*ast.Ident); ok {
					name := x.Name + "." + selector.Sel.Name
					if slices.ContainsFunc(impure, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
						t.Errorf("%s uses %s", dir, name)
					}
				}
			}
		}
	}
}

// sourceOf parses a package, without its tests.
func sourceOf(t *testing.T, dir string) (files []*ast.File) {
	paths, _ := filepath.Glob(filepath.Join(root, dir, "*.go"))
	for _, path := range paths {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, file)
	}
	if len(files) == 0 {
		t.Fatalf("%s has no source", dir)
	}
	return files
}
