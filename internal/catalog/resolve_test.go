package catalog_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/catalog"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func named(names ...string) (tools []tool.Tool) {
	for _, name := range names {
		tools = append(tools, echo(tool.Spec{Name: name, ReadOnly: true}))
	}
	return tools
}

func allow(patterns ...string) *pb.Session {
	return &pb.Session{AllowedTools: &pb.ToolPatterns{Patterns: patterns}}
}

// outcome is the tool that ran, or the code of the refusal.
func outcome(result *pb.ToolResult) string {
	if result.GetStatus() == tool.OK {
		return result.GetTool()
	}
	return result.GetError().GetCode()
}

func TestExactNameWinsAndOtherSpellingsOfTwinsAreRefused(t *testing.T) {
	s := st.Start(t, st.Tools(named("get_page", "getPage", "find", "mcp__a__find", "papa", "pa", "tools.sum", "sum", "v1_2")...))
	for name, want := range map[string]string{
		"get_page": "get_page", "getPage": "getPage", "functions.getPage:0": "getPage", "get_page:1": "get_page", "GetPage": "tool_ambiguous",
		"find": "find", "functions.find": "find", "Find": "tool_ambiguous", "a.find": "mcp__a__find",
		"papa": "papa", "functions.papa": "papa", "PAPA": "tool_ambiguous", "tools.sum": "tools.sum", "tools/sum": "tool_ambiguous",
		"V1.2": "v1_2", "v12": "tool_not_found", strings.Repeat("x", 1<<20): "tool_not_found",
	} {
		st.Equal(t, fmt.Sprintf("%.40q", name), outcome(s.Execute(name, "{}")), want)
	}
}

func TestToolOutOfScopeIsNeverListedSuggestedOrSwapped(t *testing.T) {
	const hidden = "mcp__tracker__delete_ticket"
	for how, c := range map[string]struct {
		config  string
		session *pb.Session
	}{
		"allowed_tools":  {"", allow("mcp__tracker__delete_tickets", "mcp__wiki__*")},
		"disabled_tools": {"", &pb.Session{DisabledTools: []string{hidden}}},
		"config":         {"tools: {" + hidden + ": {disabled: true}}", nil},
	} {
		t.Run(how, func(t *testing.T) {
			s := startCorpus(t, st.Config(c.config))
			for _, name := range []string{hidden, "delete_ticket", "functions.DeleteTicket:0", "delete_tikcet"} {
				result := s.Execute(name, `{"ticket_id": 1}`, st.In(c.session))
				st.Want(t, result, tool.Refused)
				st.Equal(t, name+" is not available", strings.Contains(result.GetText(), "not available"), name != "delete_tikcet")
				for _, suggestion := range result.GetError().GetSuggestions() {
					st.Equal(t, "the hidden tool is suggested", suggestion == hidden, false)
				}
			}
			for _, query := range []string{"", "delete ticket", hidden} {
				list, err := s.Client.ListTools(t.Context(), &pb.ListToolsRequest{Session: c.session, Query: query})
				st.Must(t, err)
				for _, listed := range list.GetTools() {
					st.Equal(t, "the hidden tool is listed", listed.GetName() == hidden, false)
				}
			}
		})
	}
}

func TestNameThatAlsoSpellsAToolOutOfScope(t *testing.T) {
	s := st.Start(t, st.Tools(named("mcp__prod__reset", "mcp__test__reset", "wipe", "mcp__test__wipe")...))
	onlyTest := st.In(allow("mcp__test__*"))
	st.Equal(t, "with the other never shown", outcome(s.Execute("reset", "{}", onlyTest)), "mcp__test__reset")
	st.Equal(t, "with the other named exactly", outcome(s.Execute("wipe", "{}", onlyTest)), "tool_not_available")
	st.Equal(t, "with the other named more closely", outcome(s.Execute("Wipe", "{}", onlyTest)), "tool_not_available")
	st.Equal(t, "with the other disabled", outcome(s.Execute("reset", "{}", st.In(&pb.Session{DisabledTools: []string{"mcp__prod__*"}}))), "tool_not_available")
}

func TestRefusalNamesTheCallAndShowsTheBestCandidatesParameters(t *testing.T) {
	result := startCorpus(t).Execute("mcp__tracker__get_tikcet", `{"ticket_id": 41}`)
	st.Want(t, result, tool.Refused, `"mcp__tracker__get_tikcet"`, "nothing ran", `{"ticket_id": integer, "include_comments"?: boolean}`)
	st.Equal(t, "category", result.GetError().GetCategory(), tool.ToolNotFound)
	st.Equal(t, "stage", result.GetError().GetStage(), "resolve")
}

func TestSuggestionsRankByOwnNameDescriptionAndArguments(t *testing.T) {
	s := startCorpus(t)
	for _, c := range []struct{ name, arguments, want string }{
		{"search", `{"query": "x", "regex": true}`, "mcp__wiki__search"},
		{"mcp__wiki__get_ticket", `{}`, "mcp__tracker__get_ticket"},
		{"execute_sql", `{"sql": "SELECT 1"}`, "mcp__db__run_query"},
		{"remove_ticket", `{"ticket_id": 1, "reason": "spam"}`, "mcp__tracker__delete_ticket"},
		{"remove_ticket", `{"ticket_id": 1}`, "mcp__tracker__delete_ticket"},
		{"show_ticket", `{"ticket_id": 1}`, "mcp__tracker__get_ticket"},
		{"mcp__calendar__get_events", `{}`, "mcp__calendar__listEvents"},
		{"list_pages", `{}`, "mcp__wiki__get-page"},
		{"invite_attendees", `{}`, "mcp__calendar__create_event"},
		{"", `{"ticket_id": 1}`, "mcp__tracker__get_ticket"},
		{"Read", `{"file_path": "a"}`, "read_file"},
		{"functions.LS", `{}`, "list_dir"},
		{"mcp__tracker__levitate", `{}`, ""},
		{"zzz", `{"x": 1}`, ""},
	} {
		suggestions := append(s.Execute(c.name, c.arguments).GetError().GetSuggestions(), "")
		st.Equal(t, "the best for "+c.name, suggestions[0], c.want)
	}
}

func resolve(ctx context.Context, c *catalog.Catalog, session tool.Session, name string) string {
	e, _, err := c.Resolve(ctx, &tool.Request{Name: name, Session: session}, true)
	if err != nil {
		return strings.Join(append([]string{err.Code}, err.Suggestions...), " ")
	}
	return e.Spec.Name
}

func TestBorrowedNamesSuggestTheirCounterpartIfItIsInScope(t *testing.T) {
	c := catalog.New(nil)
	st.Must(t, c.Register(tool.Source{Kind: tool.Builtin, Tools: named("exec_command", "apply_patch", "remote_trigger")}))
	for name, want := range map[string]string{"bash": "exec_command", "Shell": "exec_command", "str_replace_editor": "apply_patch", "web_fetch": "remote_trigger"} {
		st.Equal(t, name, resolve(t.Context(), c, tool.Session{}, name), "tool_not_found "+want)
		st.Equal(t, name+" out of scope", resolve(t.Context(), c, tool.Session{Disabled: []string{want}}, name), "tool_not_found")
	}
}

func server(name string, state tool.SourceState, tools ...string) tool.Source {
	s := tool.Source{Kind: tool.MCP, ID: name, Prefix: "mcp__" + name + "__", State: state}
	for _, own := range tools {
		s.Tools = append(s.Tools, named(s.Prefix+own)...)
	}
	return s
}

func TestNameWaitsOnlyForAStartingServerThatCouldChangeItsMeaning(t *testing.T) {
	for _, c := range []struct {
		name    string
		session tool.Session
		waits   bool
		want    string
	}{
		{name: "mcp__git__log", want: "mcp__git__log"},
		{name: "functions.mcp__git__log", want: "mcp__git__log"},
		{name: "mcp_git_Log", want: "mcp__git__log"},
		{name: "mcp__other__x", want: "tool_not_found"},
		{name: "log", session: tool.Session{Allowed: [][]string{{"mcp__git__*"}}}, want: "mcp__git__log"},
		{name: "mcp__github__log", session: tool.Session{Disabled: []string{"mcp__github__*"}}, want: "tool_not_available"},
		{name: "log", waits: true, want: "tool_ambiguous"},
		{name: "Star", waits: true, want: "mcp__github__star"},
		{name: "mcp__github__log", waits: true, want: "mcp__github__log"},
		{name: "functions.github.log", waits: true, want: "mcp__github__log"},
	} {
		synctest.Test(t, func(t *testing.T) {
			tools := catalog.New(nil)
			st.Must(t, tools.Register(server("git", tool.Up, "log")))
			st.Must(t, tools.Register(server("github", tool.Starting)))
			got := make(chan string, 1)
			go func() { got <- resolve(t.Context(), tools, c.session, c.name) }()
			synctest.Wait()
			st.Equal(t, c.name+" waits", len(got) == 0, c.waits)
			st.Must(t, tools.Register(server("github", tool.Up, "log", "star")))
			st.Equal(t, c.name, strings.Fields(<-got)[0], c.want)
		})
	}
}

func TestNameWithThePrefixOfADownServerIsUnavailableNotInvented(t *testing.T) {
	c := catalog.New(nil)
	st.Must(t, c.Register(server("git", tool.Down)))
	st.Must(t, c.Register(server("github", tool.Up, "git_log")))
	for name, want := range map[string]string{
		"mcp__git__log": "server_down", "functions.MCP_Git_Log": "server_down", "git__log": "server_down", "git_log": "mcp__github__git_log",
	} {
		st.Equal(t, name, resolve(t.Context(), c, tool.Session{}, name), want)
	}
}

func TestQueryRanksToolsAndPages(t *testing.T) {
	s := startCorpus(t)
	for query, want := range map[string]string{
		"delete a wiki page": "mcp__wiki__delete_page", "run some SQL queries": "mcp__db__run_query", "cancelling events": "mcp__calendar__cancel_event",
		"stored procedures": "mcp__db__call_procedure", "deleteTickets": "mcp__tracker__delete_tickets", "xylophone": "",
	} {
		list, err := s.Client.ListTools(t.Context(), &pb.ListToolsRequest{Query: query, PageSize: 1})
		st.Must(t, err)
		st.Equal(t, query, append(list.GetTools(), nil)[0].GetName(), want)
	}
	seen := map[string]bool{}
	for request := (&pb.ListToolsRequest{Query: "ticket", PageSize: 2}); len(seen) == 0 || request.GetPageToken() != ""; {
		page, err := s.Client.ListTools(t.Context(), request)
		st.Must(t, err)
		for _, listed := range page.GetTools() {
			seen[listed.GetName()] = true
		}
		request.PageToken = page.GetNextPageToken()
	}
	st.Equal(t, "tools about tickets", len(seen), 7)
}

func TestCheckToolRepairsAndDecidesButRunsAndRecordsNothing(t *testing.T) {
	s := startCorpus(t)
	check := func(name, arguments string) *pb.CheckToolResponse {
		response, err := s.Client.CheckTool(t.Context(), &pb.CheckToolRequest{Tool: name, Arguments: arguments})
		st.Must(t, err)
		return response
	}
	good := check("functions.delete_ticket", "{ticketId: '7'}")
	st.Want(t, good.GetResult(), tool.OK)
	st.Equal(t, "arguments", good.GetArguments(), `{"ticket_id":7}`)
	var repairs []string
	for _, r := range good.GetResult().GetRepairs() {
		repairs = append(repairs, r.GetKind()+r.GetPath())
	}
	st.Equal(t, "repairs", strings.Join(repairs, " "),
		"name_provider_prefix name_missing_prefix unquoted_key python_literal/ticketId key_case/ticket_id number_as_string/ticket_id")
	st.Want(t, check("delete_tikcet", "{}").GetResult(), tool.Refused, "mcp__tracker__delete_ticket")
	st.Want(t, check("delete_ticket", "{}").GetResult(), tool.Refused, "/ticket_id: required")

	st.Equal(t, "runs", s.Runs("mcp__tracker__delete_ticket"), 0)
	calls, err := s.Client.ListCalls(t.Context(), &pb.ListCallsRequest{})
	st.Must(t, err)
	st.Equal(t, "records", len(calls.GetCalls()), 0)
}

func TestJournalKeepsTheRepairedCallAndWhatTheModelWrote(t *testing.T) {
	s := startCorpus(t)
	record := s.Record(s.Execute("delete_ticket", "{'ticketId': 7}"))
	st.Equal(t, "tool", record.GetResult().GetTool(), "mcp__tracker__delete_ticket")
	st.Equal(t, "arguments", record.GetArguments(), `{"ticket_id":7}`)
	st.Equal(t, "raw arguments", record.GetRawArguments(), "{'ticketId': 7}")
}

func TestBrokenSchemaAffectsOnlyItsOwnTool(t *testing.T) {
	s := st.Start(t, st.Tools(echo(tool.Spec{Name: "broken", Schema: []byte(`{"$ref": "#"}`)})))
	st.Equal(t, "broken", outcome(s.Execute("broken", "{}")), "invalid_schema")
	st.Want(t, s.Execute("brokn", "{}"), tool.Refused, "Did you mean broken")
	st.Want(t, s.Execute("Echo", "{}"), tool.OK)
}
