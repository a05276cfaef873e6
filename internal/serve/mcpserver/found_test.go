package mcpserver_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

func (c client) listed() string {
	list, err := c.ListTools(c.t.Context(), nil)
	st.Must(c.t, err)
	var names []string
	for _, t := range list.Tools {
		names = append(names, t.Name)
	}
	return strings.Join(names, " ")
}

func TestFoundToolsAreListedLastAndOnlyToTheirFinder(t *testing.T) {
	t.Parallel()
	s := st.Start(t, withHTTP)
	for i, version := range []string{"2025-06-18", sessionless} {
		query := fmt.Sprintf("?tools=echo,counter,payment&defer=counter,payment&session=%d", i)
		for _, transport := range []sdk.Transport{
			overHTTP(s, query), stdio(t, "--state-dir", string(s.Dir), "--tools", "echo,counter,payment", "--defer", "counter,payment"),
		} {
			changed := make(chan struct{}, 100)
			session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, &sdk.ClientOptions{
				ToolListChangedHandler: func(context.Context, *sdk.ToolListChangedRequest) { changed <- struct{}{} },
			}).Connect(t.Context(), transport, &sdk.ClientSessionOptions{ProtocolVersion: version})
			st.Must(t, err)
			t.Cleanup(func() { session.Close() })
			c := client{ClientSession: session, t: t}
			st.Equal(t, "at first", c.listed(), "echo search_tools")
			c.want("search_tools", `{"query":"count"}`, "counter: Count one up")
			st.Eventually(t, "a notice of the change", func() bool { return len(changed) > 0 })
			st.Eventually(t, "the found tool", func() bool { return c.listed() == "echo search_tools counter" })
		}
		st.Equal(t, "another's list", connect(t, overHTTP(s, query+"x"), version).listed(), "echo search_tools")
	}
}

func TestRepeatsAreHeldUnlessTheClientSaysOtherwise(t *testing.T) {
	t.Parallel()
	s := st.Start(t, withHTTP)
	for i, c := range []struct {
		transport sdk.Transport
		held      bool
	}{
		{overHTTP(s, ""), true},
		{overHTTP(s, "?hold_repeats=false"), false},
		{stdio(t, "--state-dir", string(s.Dir)), true},
		{stdio(t, "--state-dir", string(s.Dir), "--hold-repeats=false"), false},
	} {
		connect(t, c.transport, sessionless).want("echo", fmt.Sprintf(`{"n":%d}`, i), "n")
		st.Equal(t, fmt.Sprint("held in case ", i), effect.Defaults().Holds(&s.Seen("echo")[i].Session), c.held)
	}
}
