package interceptor_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func giving(output tool.Output) st.Option {
	return st.Tools(st.Tool(tool.Spec{Name: "big", ReadOnly: true}, func(context.Context, *tool.Call) (tool.Output, error) { return output, nil }))
}

func TestLongOutputKeepsHeadAndTailAndCanBeReadWhole(t *testing.T) {
	t.Parallel()
	whole := "HEAD" + strings.Repeat("é漢x", 30_000) + "TAIL"
	s := st.Start(t, giving(tool.Output{Text: whole}))
	r := s.Execute("big", "{}")
	st.Want(t, r, tool.OK, "HEAD", "TAIL", "read_output", r.GetExecutionId())
	st.Equal(t, "truncated and within the limit", r.GetTruncated() && len(r.GetText()) <= 40<<10, true)

	var read strings.Builder
	for read.Len() < len(whole) {
		piece := s.Execute("read_output", fmt.Sprintf(`{"execution_id":%q,"offset":%d}`, r.GetExecutionId(), read.Len()))
		st.Want(t, piece, tool.OK)
		var at struct {
			Next int `json:"next_offset"`
		}
		st.Must(t, json.Unmarshal([]byte(piece.GetOutputJson()), &at))
		read.WriteString(piece.GetText()[:at.Next-read.Len()])
	}
	st.Equal(t, "what was read is the output", read.String() == whole, true)
	st.Want(t, s.Execute("read_output", fmt.Sprintf(`{"execution_id":%q}`, r.GetExecutionId()), st.In(&pb.Session{Id: "other"})), tool.Failed, "no output")

	narrow := s.Execute("big", "{}", st.In(&pb.Session{AllowedTools: &pb.ToolPatterns{Patterns: []string{"big"}}}))
	st.Want(t, narrow, tool.OK, "Truncated")
	st.Equal(t, "it names a tool that is out of scope", strings.Contains(narrow.GetText(), "read_output"), false)
}

func TestResultsAndListsStayUnderTheDefaultMessageSize(t *testing.T) {
	t.Parallel()
	huge := strings.Repeat("x", 5<<20)
	s := st.Start(t, giving(tool.Output{Text: "t", JSON: []byte(`"` + huge + `"`), Content: []tool.Part{{Type: "resource", Data: []byte(huge)}, {Type: "resource", Data: []byte("ok")}}}))
	r := s.Execute("big", `{"a":"`+huge+`"}`)
	st.Want(t, r, tool.OK, "structured output", "1 of 2 content parts")
	st.Equal(t, "arguments in the record", len(s.Record(r).GetArguments()), len(huge)+8)
	list, err := s.Client.ListCalls(t.Context(), &pb.ListCallsRequest{})
	st.Must(t, err)
	st.Equal(t, "abridged", list.GetCalls()[0].GetAbridged(), true)
	for _, m := range []proto.Message{r, list, s.Execute(huge, "{}"), s.Execute("payment", `{"a":"`+huge+`"}`)} {
		if size := proto.Size(m); size >= 4<<20 {
			t.Errorf("a %T has %d bytes", m, size)
		}
	}
}

func TestOnlyRedactedTextIsStored(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	r := s.Execute("echo", fmt.Sprintf(`{"note":%q}`, s.Tokens.Operator))
	st.Want(t, r, tool.OK, "REDACTED")
	if record := s.Record(r).String(); strings.Contains(record, s.Tokens.Operator) {
		t.Errorf("the record holds the token: %s", record)
	}
}
