package output_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func rows(n int) string {
	items := make([]string, n)
	for i := range items {
		items[i] = fmt.Sprintf(`{"id":%d,"note":"row %d %s"}`, 9007199254740993+i, i, strings.Repeat("é", 500))
	}
	return `{"rows":[` + strings.Join(items, ",") + `],"next":"abc"}`
}

// produce runs a tool that gives output, and returns its result and a way to read more of it.
func produce(t *testing.T, output tool.Output) (*st.Sidecar, *pb.ToolResult, func(key, value string) *pb.ToolResult) {
	s := st.Start(t, st.Tools(st.Tool(tool.Spec{Name: "big", ReadOnly: true}, func(context.Context, *tool.Call) (tool.Output, error) { return output, nil })))
	r := s.Execute("big", "{}")
	return s, r, func(key, value string) *pb.ToolResult {
		return s.Execute("read_output", fmt.Sprintf(`{"execution_id":%q,%q:%q}`, r.GetExecutionId(), key, value))
	}
}

func TestLongJSONIsShownAsItsShapeAndCanBeQueried(t *testing.T) {
	t.Parallel()
	_, r, read := produce(t, tool.Output{Text: rows(200)})
	st.Want(t, r, tool.OK, "197 more of 200 items", `"next":"abc"`, "9007199254740993", "read_output")
	shape, _, _ := strings.Cut(r.GetText(), "\n")
	st.Equal(t, "the shape parses", json.Valid([]byte(shape)), true)
	st.Equal(t, "a query", read("query", ".rows[2].id, (.rows | length)").GetText(), "9007199254740995\n200")
	st.Equal(t, "the environment", read("query", "[env, $ENV]").GetText(), "[{},{}]")
	st.Want(t, read("pattern", "row 150 "), tool.OK, "from byte", "9007199254741143")
	st.Want(t, read("query", ".rows["), tool.Failed, "no jq expression")
	st.Want(t, read("query", `import "a" as a; .`), tool.Failed, "cannot be used")
	st.Want(t, read("query", `"x" | until(false; . + .)`), tool.Failed, "ask for")
}

func TestPatternGivesNumberedLines(t *testing.T) {
	_, _, read := produce(t, tool.Output{Text: strings.Repeat("fine\n", 20_000) + "ERROR one\nfine\n"})
	st.Equal(t, "the match", read("pattern", "(?i)^error").GetText(), "20001: ERROR one")
	st.Want(t, read("pattern", "absent"), tool.OK, "Nothing matches")
	st.Want(t, read("pattern", "("), tool.Failed, "no regular expression")
	st.Want(t, read("query", "."), tool.Failed, "not JSON")
}

func TestOutputTooLargeForAResultIsKeptWhole(t *testing.T) {
	t.Parallel()
	whole := rows(4000)
	for _, words := range []string{"", "4000 rows"} {
		s, r, read := produce(t, tool.Output{Text: words, JSON: []byte(whole)})
		st.Equal(t, "left out", r.GetOutputLeftOut(), true)
		st.Equal(t, "a query", read("query", ".next").GetText(), `"abc"`)
		got, err := s.Client.GetOutput(t.Context(), &pb.GetOutputRequest{ExecutionId: r.GetExecutionId()})
		st.Must(t, err)
		st.Equal(t, "whole", got.GetOutputJson() == whole && got.GetText() == words, true)
		_, err = s.Client.GetOutput(t.Context(), &pb.GetOutputRequest{SessionId: "other", ExecutionId: r.GetExecutionId()})
		st.Equal(t, "another session is refused", err != nil, true)
	}
}

func TestOutputIsReadOnlyByItsOwnPrincipal(t *testing.T) {
	t.Parallel()
	s, _, _ := produce(t, tool.Output{Text: rows(200)})
	as := func(principal string) st.CallOption { return st.In(&pb.Session{Id: "shared", Principal: principal}) }
	arguments := fmt.Sprintf(`{"execution_id":%q}`, s.Execute("big", "{}", as("ann")).GetExecutionId())
	st.Want(t, s.Execute("read_output", arguments, as("ann")), tool.OK, "row 0")
	st.Want(t, s.Execute("read_output", arguments, as("bob")), tool.Failed, "no output")
	st.Want(t, s.Execute("read_output", arguments, as("")), tool.Failed, "no output")
}
