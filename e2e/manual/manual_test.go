package manual

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestCommandsAndTheirOutput(t *testing.T) {
	blocks := Blocks("# Title\n```yaml\n# db.yaml\na: 1\n```\n## Connect\n```console\n$ first \\\n  line\n$ second\none\ntwo\n```\n")
	if len(blocks) != 2 || blocks[0].FileName() != "db.yaml" || blocks[1].Heading != "Connect" {
		t.Fatalf("blocks: %q", blocks)
	}
	if diff := cmp.Diff([]Command{{"first    line", ""}, {"second", "one\ntwo\n"}}, blocks[1].Commands()); diff != "" {
		t.Error(diff)
	}
}

func TestShows(t *testing.T) {
	for _, row := range []struct {
		page, output string
		want         bool
	}{
		{"db  Serving  3d\n", "db Serving 2m5s\n", true},
		{"db  Serving  3d\n", "db Pending 3d\n", false},
		{"1\n", "1\nerror\n", false},
		{"10.0.0.1\n", "10x0x0x1\n", false},
		{"...\nb is active...\n", "a\nb is active, with 1 standby\nc\n", true},
		{"Error: ...\n", "PONG\n", false},
	} {
		if got := (Command{Output: row.page}).Shows(row.output); got != row.want {
			t.Errorf("%q shows %q: %v, want %v", row.page, row.output, got, row.want)
		}
	}
}
