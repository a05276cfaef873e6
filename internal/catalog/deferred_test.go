package catalog_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func shown(t *testing.T, s *st.Sidecar, session *pb.Session, found ...string) (names string, tools []*pb.Tool) {
	list, err := s.Client.ListTools(t.Context(), &pb.ListToolsRequest{Session: session, FoundTools: found})
	st.Must(t, err)
	for _, listed := range list.GetTools() {
		names += " " + listed.GetName()
	}
	return strings.TrimSpace(names), list.GetTools()
}

func definitionBytes(tools []*pb.Tool) (n int) {
	for _, t := range tools {
		n += len(t.GetName()) + len(t.GetDescription()) + len(t.GetInputSchemaJson())
	}
	return n
}

func TestDeferredToolsAreFoundAndCalledByName(t *testing.T) {
	tools, _ := searchSet(t)
	for i := range 1000 {
		tools = append(tools, echo(tool.Spec{Name: fmt.Sprintf("mcp__server%d__get_thing%d", i%40, i)}))
	}
	s := st.Start(t, st.Tools(tools...))
	session := &pb.Session{AllowedTools: &pb.ToolPatterns{Patterns: []string{"echo", "mcp__*"}}, DisabledTools: []string{"*invoices"}, DeferredTools: []string{"mcp__*"}}
	names, listed := shown(t, s, session)
	st.Equal(t, "listed", names, "echo search_tools")
	st.Equal(t, "under 4 KB", definitionBytes(listed) < 3000, true)
	st.Equal(t, "it says what there is", strings.Contains(listed[1].GetDescription(), "billing (2)"), true)

	r := s.Execute("search_tools", `{"query":"reimburse an invoice","limit":2}`, st.In(session))
	st.Want(t, r, tool.OK, "mcp__billing__create_refund", "amount")
	st.Equal(t, "a disabled tool is found", strings.Contains(r.GetText(), "list_invoices"), false)
	st.Want(t, s.Execute("mcp__billing__create_refund", "{}", st.In(session)), tool.OK)
	names, _ = shown(t, s, session, "mcp__git__merge_branch", "counter", "mcp__billing__create_refund")
	st.Equal(t, "with the found ones", names, "echo search_tools mcp__git__merge_branch mcp__billing__create_refund")

	st.Want(t, s.Execute("search_tools", `{"query":"refund"}`), tool.Refused, "no tool named")
	session.DisabledTools = []string{"search_*"}
	st.Want(t, s.Execute("search_tools", `{"query":"refund"}`, st.In(session)), tool.Refused, "not available")
}

func TestAUsersSearchToolsKeepsItsName(t *testing.T) {
	s := st.Start(t, st.Tools(echo(tool.Spec{Name: "search_tools"})))
	st.Want(t, s.Execute("search_tools", `{"mine":1}`, st.In(&pb.Session{DeferredTools: []string{"mcp__*"}})), tool.OK, `{"mine":1}`)
}

func TestBuiltinDefinitionsAreShortAndUnlistedArgumentsAreAccepted(t *testing.T) {
	s := st.Start(t)
	_, tools := shown(t, s, nil)
	tools = slices.DeleteFunc(tools, func(t *pb.Tool) bool { return t.GetSource() != "builtin" })
	t.Logf("%d built-in tools take %d bytes", len(tools), definitionBytes(tools))
	st.Equal(t, "under 8 KB", definitionBytes(tools) < 8000, true)
	checked, err := s.Client.CheckTool(t.Context(), &pb.CheckToolRequest{
		Tool: "remote_trigger", Arguments: `{"url":"https://api.example.com/","connection_pool_size":3,"retry":{"jitter":"true"}}`,
	})
	st.Must(t, err)
	st.Want(t, checked.GetResult(), tool.ApprovalRequired)
}
