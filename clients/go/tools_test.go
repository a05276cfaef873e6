package toolsidecar_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	toolsidecar "github.com/toolsidecar/toolsidecar/clients/go"
	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestFoundToolsAndReadOutputAreAddedAtTheEnd(t *testing.T) {
	t.Parallel()
	c := dial(t, st.Start(t))
	huge := []string{strings.Repeat("x", 4<<20)}
	st.Must(t, toolsidecar.Register(c, toolsidecar.Tool{Name: "dump"}, func(context.Context, struct{}) ([]string, error) { return huge, nil }))
	session := c.Session(toolsidecar.SessionOptions{Deferred: []string{"dump"}})
	listed := func() (names string) {
		tools, err := session.Tools(t.Context(), "")
		st.Must(t, err)
		for _, t := range tools {
			names += t.GetName() + " "
		}
		return names
	}
	st.Equal(t, "at first", listed(), "search_tools ")
	execute(t, session, toolsidecar.Call{Tool: "search_tools", Arguments: `{"query":"dump"}`})
	st.Equal(t, "the output's size", len(execute(t, session, toolsidecar.Call{Tool: "dump"}).GetOutputJson()), 4<<20+4)
	st.Equal(t, "at last", listed(), "search_tools dump read_output ")
}

func TestInstructionsAreThoseOfTheServersInScopeOnce(t *testing.T) {
	t.Parallel()
	const said = "Amounts are in pence."
	shop := sdk.NewServer(&sdk.Implementation{Name: "shop"}, &sdk.ServerOptions{Instructions: said})
	for i := range 1001 { // They take several pages.
		shop.AddTool(&sdk.Tool{Name: fmt.Sprint("pay", i), InputSchema: json.RawMessage(`{"type":"object"}`)}, nil)
	}
	web := httptest.NewServer(sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return shop }, nil))
	t.Cleanup(web.Close)
	c := dial(t, st.Start(t, st.Config(fmt.Sprintf("mcpServers: {shop: {url: %q}}", web.URL))))
	for scope, want := range map[string]int{"mcp__shop__*": 1, "echo": 0} {
		instructions, err := c.Session(toolsidecar.SessionOptions{Tools: []string{scope}}).Instructions(t.Context())
		st.Must(t, err)
		st.Equal(t, "the times that they stand for "+scope, strings.Count(instructions, said), want)
	}
}

func TestCheckRunsNothingAndInterruptEndsACall(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	session := dial(t, s).Session(toolsidecar.SessionOptions{Builtins: []string{"*"}})
	checked, err := session.Check(t.Context(), toolsidecar.Call{Tool: "payment"})
	st.Must(t, err)
	st.Want(t, checked.GetResult(), tool.ApprovalRequired)
	st.Equal(t, "runs", s.Runs("payment"), 0)

	done := make(chan *pb.ToolResult)
	go func() {
		result, _ := session.Execute(t.Context(), toolsidecar.Call{Tool: "slow_reader"})
		done <- result
	}()
	<-s.Entered
	st.Must(t, session.Interrupt(t.Context(), ""))
	st.Equal(t, "the category", (<-done).GetError().GetCategory(), tool.Cancelled)
}

func TestDialReportsAWrongToken(t *testing.T) {
	t.Parallel()
	_, err := toolsidecar.Dial(t.Context(), toolsidecar.Options{StateDir: string(st.Start(t).Dir), Token: "wrong"})
	st.Equal(t, "it names the token", err != nil && strings.Contains(err.Error(), "token is wrong"), true)
}
