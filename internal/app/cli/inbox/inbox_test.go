package inbox_test

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/app/cli/inbox"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// typist answers each prompt with its next line, and keeps what was shown.
type typist struct {
	strings.Builder
	lines []string
	keys  io.Writer
}

func (t *typist) Write(p []byte) (int, error) {
	if strings.HasSuffix(string(p), "> ") {
		_, _ = io.WriteString(t.keys, t.lines[0]+"\n")
		t.lines = t.lines[1:]
	}
	return t.Builder.Write(p)
}

func TestTerminalShowsThePreviewTakesAnEditAndWarnsOfAPrefix(t *testing.T) {
	s := st.Start(t, st.Config("policy: {default: ask}"))
	st.Must(t, os.WriteFile(filepath.Join(s.Workspace, "app.yaml"), []byte("require_auth: true\n"), 0o600))
	const write = `{"content":"port: 80\n","path":"app.yaml"}`
	s.Execute("write_file", write)
	s.Execute("exec_command", `{"cmd":"echo one"}`)
	s.Execute("payment", "{}")
	in, keys := io.Pipe()
	defer keys.Close()
	out := &typist{keys: keys, lines: []string{"e", `{"path":7}`, "e", `{"path":"new.yaml"}`, "s", "ehco", "n", "echo", "q"}}
	st.Must(t, inbox.Run(t.Context(), s.Operator, in, out, func(ctx context.Context, r *pb.ApproveEscalationRequest) error {
		_, err := s.Operator.ApproveEscalation(ctx, r)
		return err
	}))
	for _, want := range []string{"│ path: \"app.yaml\"\n  │ content:", "│ -require_auth: true", "would be refused", "such as: echo one", "does not match"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("the terminal lacks %q:\n%s", want, out)
		}
	}
	st.Want(t, s.Execute("write_file", write), tool.OK, "Created new.yaml")
	st.Want(t, s.Execute("exec_command", `{"cmd":"echo two"}`), tool.OK)
}

func TestTerminalAsksOnceForAGroup(t *testing.T) {
	s := st.Start(t)
	const script = `{"code": "await Promise.all([0.1, 0.2, 40].map(amount => tools.payment({amount})))"}`
	s.Execute("run_script", script)
	s.Execute("payment", "{}")
	in, keys := io.Pipe()
	defer keys.Close()
	out := &typist{keys: keys, lines: []string{"y", "q"}}
	st.Must(t, inbox.Run(t.Context(), s.Operator, in, out, func(ctx context.Context, r *pb.ApproveEscalationRequest) error {
		_, err := s.Operator.ApproveEscalation(ctx, r)
		return err
	}))
	st.Equal(t, "the sum is shown", strings.Contains(out.String(), "sum of payment amount: 40.3"), true)
	st.Want(t, s.Execute("run_script", script), tool.OK, "3 OK")
	st.Want(t, s.Execute("payment", "{}"), tool.ApprovalRequired)
}
