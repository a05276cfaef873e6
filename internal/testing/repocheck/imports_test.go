package repocheck

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

const module = "github.com/toolsidecar/toolsidecar/"

// layers go from the inside out. A package may import from its own layer and those before it.
var layers = []string{
	"gen", "internal/tool", "internal/parse", "internal/guard", "internal/decide", "internal/store", "internal/tools", "internal/catalog",
	"internal/interceptor", "internal/operator", "internal/serve", "clients/go", "internal/app", "cmd", "examples", "internal/testing",
}

// decides reports whether a package holds decisions as pure functions.
func decides(path string) bool {
	return under(path, "internal/decide") || under(path, "internal/guard/sandbox/rules")
}

func under(path, dir string) bool { return path == dir || strings.HasPrefix(path, dir+"/") }

func layerOf(path string) int {
	return slices.IndexFunc(layers, func(dir string) bool { return under(path, dir) })
}

// wrongWay says why an import is not allowed, or returns "".
func wrongWay(from, to string) string {
	switch {
	case layerOf(from) < 0 || layerOf(to) < 0:
		return "one of them has no layer; move it into one of the folders"
	case layerOf(to) > layerOf(from):
		return "imports point inward"
	case from == "internal/tool" && !under(to, "gen"):
		return "the vocabulary imports only the contract"
	}
	return ""
}

func TestImportsPointInward(t *testing.T) {
	cmd := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...")
	cmd.Dir = sidecartest.Root()
	out, err := cmd.Output()
	sidecartest.Must(t, err)
	for line := range strings.Lines(string(out)) {
		paths := strings.Fields(line)
		from := strings.TrimPrefix(paths[0], module)
		for _, path := range paths[1:] {
			if to, ours := strings.CutPrefix(path, module); ours && wrongWay(from, to) != "" {
				t.Errorf("%s imports %s: %s", from, to, wrongWay(from, to))
			}
			if decides(from) && (path == "google.golang.org/grpc" || path == "database/sql" || under(path, module+"internal/store")) {
				t.Errorf("%s decides, and must know neither gRPC nor SQL", from)
			}
		}
	}
}

func TestImportRuleCatchesTheWrongDirection(t *testing.T) {
	for _, pair := range [][2]string{
		{"internal/tools/files", "internal/interceptor"},
		{"internal/tools/mcp", "internal/catalog"},
		{"internal/interceptor", "internal/serve/server"},
		{"internal/decide/policy", "internal/app/config"},
		{"internal/tool", "internal/tool/text"},
		{"internal/unlisted", "internal/tool"},
	} {
		if wrongWay(pair[0], pair[1]) == "" {
			t.Errorf("%s may import %s", pair[0], pair[1])
		}
	}
}
