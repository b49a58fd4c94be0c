package main

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/shlex"
	"go.yaml.in/yaml/v3"

	"github.com/portico-proxy/portico/e2e/manual"
	"github.com/portico-proxy/portico/e2e/rig"
	"github.com/portico-proxy/portico/internal/cli"
)

var repository = os.DirFS(root)

func contentOf(t *testing.T, name string) string {
	t.Helper()
	text, err := fs.ReadFile(repository, name)
	if err != nil {
		t.Error(err)
	}
	return string(text)
}

func eachPage(t *testing.T, check func(t *testing.T, name, text string)) {
	t.Parallel()
	pages, _ := fs.Glob(repository, "docs/*/*.md")
	for _, name := range append(pages, "docs/README.md", "README.md", "CONTRIBUTING.md") {
		t.Run(name, func(t *testing.T) { check(t, name, contentOf(t, name)) })
	}
}

func matches(pattern, text string) [][]string {
	return regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1)
}

func TestLinksLeadSomewhere(t *testing.T) {
	eachPage(t, func(t *testing.T, name, text string) {
		for _, m := range matches(`\]\(([^)#:]*)(?:#([^)]+))?\)`, text) {
			target := name
			if m[1] != "" {
				target = path.Join(path.Dir(name), m[1])
			}
			if _, err := fs.Stat(repository, target); err != nil {
				t.Error(err)
			} else if m[2] != "" && !slices.Contains(anchors(contentOf(t, target)), m[2]) {
				t.Errorf("%s has no heading for #%s", target, m[2])
			}
		}
		if page, ok := strings.CutPrefix(name, "docs/"); ok && page != "README.md" && !strings.Contains(contentOf(t, "docs/README.md"), "("+page+")") {
			t.Error("the index in docs/README.md lacks this page")
		}
	})
}

func anchors(page string) (all []string) {
	for _, m := range matches(`(?m)^#+ (.+)$`, page) {
		all = append(all, strings.ReplaceAll(regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(m[1]), ""), " ", "-"))
	}
	return all
}

func TestPagesNameTestsThatExist(t *testing.T) {
	var source strings.Builder
	for _, pattern := range []string{"*/*_test.go", "*/*/*_test.go", "*/*/*/*_test.go"} {
		files, _ := fs.Glob(repository, pattern)
		for _, name := range files {
			source.WriteString(contentOf(t, name))
		}
	}
	eachPage(t, func(t *testing.T, _, text string) {
		for _, m := range matches(`\b(?:Test|Fuzz|Benchmark)[A-Z]\w+`, text) {
			if !strings.Contains(source.String(), "func "+m[0]+"(") {
				t.Errorf("%s does not exist", m[0])
			}
		}
	})
}

// TestExamples parses every example, and plans those that have annotations. The
// end-to-end tests run the guides, and render the chart with each example's values.
func TestExamples(t *testing.T) {
	eachPage(t, func(t *testing.T, _, text string) {
		for _, block := range manual.Blocks(text) {
			if block.Language == "yaml" {
				checkYAML(t, block.Text)
			}
			for _, command := range block.Commands() {
				words, err := shlex.Split(command.Line)
				if err != nil {
					t.Errorf("%s: %v", command.Line, err)
				}
				checkCall(t, words)
			}
		}
	})
}

func checkCall(t *testing.T, words []string) {
	if i := slices.IndexFunc(words, func(w string) bool { return slices.Contains([]string{"|", "&&", ">", "--"}, w) }); i >= 0 {
		checkCall(t, words[i+1:])
		words = words[:i]
	}
	if len(words) < 2 {
		return
	}
	call := strings.Join(words, " ")
	for i, word := range words {
		switch key, value, set := strings.Cut(word, "="); {
		case strings.HasPrefix(word, "deploy/") && words[i-1] != "exec":
			if _, err := fs.Stat(repository, word); err != nil {
				t.Errorf("%s: %v", call, err)
			}
		case words[0] == "kubectl" && slices.Contains(words, "service") && set && strings.HasPrefix(key, "portico/"):
			checkAnnotations(t, map[string]string{key: value})
		}
	}
	switch words[0] {
	case "make":
		if !strings.Contains(contentOf(t, "Makefile"), "\n"+words[1]+":") {
			t.Errorf("%s: there is no such target", call)
		}
	case "kubectl":
		if words[1] != "portico" {
			return
		}
		if cmd, ok := cli.Find(kubectlPlugin.Commands, words[2]); !ok {
			t.Errorf("%s: there is no such command", call)
		} else if arguments, err := flagsOf(cmd).ParseAll(words[3:]); err != nil || !cmd.Variadic && (len(arguments) == 1) != (cmd.Argument != "") {
			t.Errorf("%s: arguments %q, error %v", call, arguments, err)
		}
	case "portico":
		words = words[1:]
		fallthrough
	case "envoy-manager", "lb-updater":
		cmd, ok := cli.Find(slices.Concat(commands, oldPrograms), words[0])
		if !ok {
			t.Errorf("%s: there is no such command", call)
		} else if arguments, err := flagsOf(cmd).ParseAll(words[1:]); err != nil || (len(arguments) == 1) != (cmd.Argument != "") {
			t.Errorf("%s: arguments %q, error %v", call, arguments, err)
		}
	}
}

func checkYAML(t *testing.T, text string) {
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(text), &document); err != nil {
		t.Errorf("%s: %v", text, err)
	}
	if strings.Contains(text, "kind: Service\n") {
		checkManifest(t, text)
		var output bytes.Buffer
		call := cli.Call{Stdin: strings.NewReader(text), Stdout: &output, Stderr: &output}
		if program.Run(t.Context(), strings.Fields("portico check -f -"), call) != cli.ExitOK {
			t.Errorf("%s\nfails portico check: %s", text, &output)
		}
		return
	}
	for _, m := range matches(`(?m)^ *(portico/[\w-]+): "?(.*?)"?(?: +#.*)?$`, text) {
		checkAnnotations(t, map[string]string{"portico/hostnames": "a.example.com", "portico/health-check": "tcp", m[1]: m[2]})
	}
}

// checkAnnotations plans an exposed Service that has them.
func checkAnnotations(t *testing.T, annotations map[string]string) {
	manifest := "apiVersion: v1\nkind: Service\nspec: {type: NodePort, ports: [{name: https, port: 443, nodePort: 30443}]}\nmetadata:\n  name: example\n  annotations:\n"
	if annotations["portico/expose"] == "" {
		annotations["portico/expose"] = "true"
	}
	if annotations["portico/tls-client-ca"] != "" {
		annotations["portico/tls-secret"] = "example"
	}
	for key, value := range annotations {
		manifest += "    " + key + ": '" + value + "'\n"
	}
	checkManifest(t, manifest)
}

// secretsFor returns a valid Secret for each that a Service names.
func secretsFor(manifest string) (secrets string) {
	namespace := "default"
	if found := matches(`namespace: (\S+)`, manifest); found != nil {
		namespace = found[0][1]
	}
	for _, m := range matches(`portico/tls-(?:secret|client-ca): '?([\w.-]+)`, manifest) {
		authority := rig.NewAuthority()
		certificate, key := authority.Issue("a.example.com")
		secrets += fmt.Sprintf("---\n{apiVersion: v1, kind: Secret, type: kubernetes.io/tls, metadata: {namespace: %s, name: %s}, "+
			"stringData: {tls.crt: %q, tls.key: %q, ca.crt: %q}}\n", namespace, m[1], certificate, key, authority.PEM)
	}
	return secrets
}

func checkManifest(t *testing.T, manifest string) {
	var stdout, stderr bytes.Buffer
	args := strings.Fields("portico render -f - -envoy-sni-port 6443 -envoy-tunneling-port 8088 -auto-ports 20000-29999 -load-balancer-class portico/envoy")
	code := program.Run(t.Context(), args, cli.Call{Stdin: strings.NewReader(manifest + secretsFor(manifest)), Stdout: &stdout, Stderr: &stderr})
	served := len(matches(`name: \w+/\w+-\d`, stdout.String())) > 0
	if code != cli.ExitOK || !served || len(matches(`Annotation|unknown field`, stderr.String())) > 0 {
		t.Errorf("%s\nexits with %d: %s", manifest, code, &stderr)
	}
}
