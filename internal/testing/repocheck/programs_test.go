package repocheck

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func examples(t *testing.T, page, language string) []string {
	return blocks(pages(t)[filepath.Join(st.Root(), "docs", page)], language)
}

// runInShell runs lines in a folder, with the binary on the PATH, and stops at the first that fails.
func runInShell(t *testing.T, dir, state, lines string) string {
	t.Helper()
	shell := exec.CommandContext(t.Context(), "sh", "-ec", lines)
	shell.Dir, shell.Env = dir, append(os.Environ(), "SIDECAR_STATE_DIR="+state, "PATH="+filepath.Dir(st.Binary(t))+":"+os.Getenv("PATH"))
	out, err := shell.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return string(out)
}

func TestScriptInTheManualRefundsEachOrder(t *testing.T) {
	var refunds []string
	s := st.Start(t, st.Tools(
		st.Tool(tool.Spec{Name: "list_orders", ReadOnly: true}, func(context.Context, *tool.Call) (tool.Output, error) {
			return tool.Output{JSON: []byte(`{"orders": [{"id": 1, "total": 5}, {"id": 2, "total": 7.5}]}`)}, nil
		}),
		st.Tool(tool.Spec{Name: "refund", Default: tool.Allow}, func(_ context.Context, call *tool.Call) (tool.Output, error) {
			refunds = append(refunds, string(call.Arguments))
			return tool.Output{}, nil
		})))
	st.Want(t, s.Execute("run_script", fmt.Sprintf(`{"code": %q}`, examples(t, "scripts.md", "js")[0])), tool.OK, "Calls: 3 OK.")
	st.Equal(t, "the refunds", strings.Join(refunds, " "), `{"order":1,"amount":5} {"order":2,"amount":7.5}`)
}

func TestPolicyTestInTheManualPasses(t *testing.T) {
	dir, yaml := t.TempDir(), examples(t, "policy.md", "yaml")
	tests := yaml[slices.IndexFunc(yaml, func(block string) bool { return strings.Contains(block, "\ntests:") })]
	st.Must(t, os.WriteFile(filepath.Join(dir, "policy_test.yaml"), []byte(tests), 0o600))
	st.Must(t, os.WriteFile(filepath.Join(dir, "sidecar.yaml"), []byte(yaml[1]+examples(t, "quotas.md", "yaml")[0]), 0o600))
	if out := runInShell(t, dir, st.ShortDir(t), "sidecar policy test policy_test.yaml"); !strings.Contains(out, "3 ") {
		t.Errorf("not all three tests ran:\n%s", out)
	}
}

func TestWASMToolInTheManualIsInstalledAndCalled(t *testing.T) {
	st.NotQuick(t, "compiles a guest to WebAssembly")
	s := st.Start(t)
	// The reader edits the tool, which as it comes only says that it is not implemented.
	lines := strings.TrimSpace(examples(t, "wasm.md", "sh")[0]) + " || true"
	if out := runInShell(t, t.TempDir(), string(s.Dir), lines); !strings.Contains(out, "Installed wordcount") || !strings.Contains(out, "not implemented") {
		t.Errorf("it printed:\n%s", out)
	}
}
