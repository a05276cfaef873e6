package main_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestFullDiskRefusesWritesKeepsResultsAndResumes(t *testing.T) {
	t.Parallel()
	u := newUser(t, st.ShortDir(t))
	server, ledger := st.TestServer(t)
	config := st.WriteFile(t, "c.yaml", server+"policy: {default: allow}")
	s := u.serve("--config", config)
	execute := func(name, arguments, key string) *pb.ToolResult {
		response, err := s.Client.ExecuteTool(t.Context(), st.Request("mcp__test__"+name, arguments, st.Key(key)))
		st.Equal(t, "error", err, nil)
		return response.GetResult()
	}
	release, running := filepath.Join(u.workspace, "release"), make(chan *pb.ToolResult)
	slow := fmt.Sprintf(`{"until":%q}`, release)
	go func() { running <- execute("write", slow, "slow") }()
	st.Eventually(t, "the call runs", func() bool { return ledger.Tools() == "write" })

	free := s.FillDisk(t)
	st.Must(t, os.WriteFile(release, nil, 0o600))
	inHand := <-running
	st.Want(t, inHand, tool.OK)
	st.Equal(t, "warnings", len(inHand.GetWarnings()), 1)
	st.Equal(t, "the replay", execute("write", slow, "slow").GetText(), inHand.GetText())
	st.Want(t, execute("write", "{}", "later"), tool.Refused, "cannot write its journal")
	st.Want(t, execute("read", "{}", "read"), tool.OK)
	script, err := s.Client.ExecuteTool(t.Context(), st.Request("run_script", `{"code": "try { await tools.mcp__test__write({n: 1}) } catch {}"}`))
	st.Must(t, err)
	st.Want(t, script.GetResult(), tool.Failed, "cannot write its journal")

	free()
	st.Want(t, execute("write", "{}", "later"), tool.OK)
	st.Eventually(t, "the result in hand is written", func() bool {
		list, err := s.Client.ListCalls(t.Context(), &pb.ListCallsRequest{Status: tool.OK})
		return err == nil && len(list.GetCalls()) == 3
	})
	s.Kill()
	s = u.serve("--config", config)
	st.Equal(t, "the replay after a crash", execute("write", slow, "slow").GetText(), inHand.GetText())
	st.Equal(t, "the server ran", ledger.Tools(), "write read write")
}
