package sandbox_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestCredentialsOfClustersAndDeploymentsAreHiddenUnlessTracked(t *testing.T) {
	git, s := st.Program(t, "git"), st.Start(t)
	if s.Sandbox.Status().Tier != sandbox.Full {
		st.Skip(t, "it needs the full tier")
	}
	hidden := []string{".kube/config", "ci/.docker/config.json", "terraform.tfstate", "terraform.tfstate.backup", "terraform.tfstate.1712345678.backup"}
	open := []string{"tracked/.kube/config", "app/config.json"}
	for _, name := range append(hidden, open...) {
		path := filepath.Join(s.Workspace, name)
		st.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		st.Must(t, os.WriteFile(path, []byte("content\n"), 0o600))
	}
	st.Must(t, exec.CommandContext(t.Context(), git, "init", "-q", s.Workspace).Run())
	st.Must(t, exec.CommandContext(t.Context(), git, "-C", s.Workspace, "add", "tracked").Run())

	for _, name := range hidden {
		st.Equal(t, name, s.Execute("read_file", fmt.Sprintf(`{"path":%q}`, name)).GetError().GetCode(), "hidden_path")
	}
	for _, name := range open {
		st.Want(t, s.Execute("read_file", fmt.Sprintf(`{"path":%q}`, name)), tool.OK, "content")
	}
	s.Execute("exec_command", `{"cmd":"mv .kube kube"}`) // Under another name it would be no credential.
	found := s.Execute("exec_command", `{"cmd":"grep -rh --exclude-dir=.git content ."}`).GetText()
	st.Equal(t, "the files that a command reads", strings.Count(found, "content"), len(open))
}
