package catalog_test

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// echo makes a tool that returns its arguments.
func echo(spec tool.Spec) tool.Tool {
	return st.Tool(spec, func(_ context.Context, call *tool.Call) (tool.Output, error) {
		return tool.Output{JSON: call.Arguments}, nil
	})
}

func corpusTools(t testing.TB) (tools []tool.Tool) {
	t.Helper()
	data, err := os.ReadFile("testdata/tools.json")
	st.Must(t, err)
	var file struct {
		Servers map[string][]struct {
			Name, Description string
			InputSchema       json.RawMessage
			Annotations       struct{ ReadOnlyHint bool }
		}
	}
	st.Must(t, json.Unmarshal(data, &file))
	for server, listed := range file.Servers {
		for _, l := range listed {
			tools = append(tools, echo(tool.Spec{
				Name: "mcp__" + server + "__" + l.Name, Description: l.Description, Schema: l.InputSchema, ReadOnly: l.Annotations.ReadOnlyHint,
			}))
		}
	}
	return tools
}

func startCorpus(t testing.TB, options ...st.Option) *st.Sidecar {
	t.Helper()
	return st.Start(t, append(options, st.Tools(corpusTools(t)...))...)
}

type corpusCase struct {
	ID, Kind, Name, Arguments, Expect, Tool, Suggest string
	Args                                             json.RawMessage
}

func readCases(t *testing.T, file string) (cases []corpusCase) {
	t.Helper()
	data, err := os.ReadFile(file)
	st.Must(t, err)
	for line := range bytes.Lines(data) {
		var c corpusCase
		st.Must(t, json.Unmarshal(line, &c))
		cases = append(cases, c)
	}
	return cases
}

func digitForDigit(t *testing.T, data []byte) (v any) {
	t.Helper()
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	st.Must(t, decoder.Decode(&v))
	return v
}

// play sends each case in a session of its own, and gives check the calls that reached a tool.
func play(t *testing.T, s *st.Sidecar, check func(*testing.T, corpusCase, *pb.ToolResult, []*tool.Call)) {
	tools := corpusTools(t)
	for _, c := range append(readCases(t, "testdata/cases.jsonl"), readCases(t, "testdata/lookalikes.jsonl")...) {
		t.Run(c.ID, func(t *testing.T) {
			result := s.Execute(c.Name, c.Arguments, st.In(&pb.Session{Id: c.ID}))
			var ran []*tool.Call
			for _, each := range tools {
				ran = append(ran, slices.DeleteFunc(s.Seen(each.Spec().Name), func(call *tool.Call) bool { return call.Session.ID != c.ID })...)
			}
			check(t, c, result, ran)
		})
	}
}

func TestCorpusRunsWhatHasOneReadingAndRefusesTheRest(t *testing.T) {
	play(t, startCorpus(t), func(t *testing.T, c corpusCase, result *pb.ToolResult, ran []*tool.Call) {
		if c.Expect == "refuse" {
			st.Want(t, result, tool.Refused)
			t.Log(result.GetText())
			st.Equal(t, "runs", len(ran), 0)
			if suggestions := result.GetError().GetSuggestions(); c.Suggest != "" && !slices.Contains(suggestions, c.Suggest) {
				t.Errorf("suggestions are %v, want %s among them", suggestions, c.Suggest)
			}
			return
		}
		st.Want(t, result, tool.OK)
		if len(ran) != 1 || ran[0].Spec.Name != c.Tool {
			t.Fatalf("%d runs of %s, want one of %s", len(ran), result.GetTool(), c.Tool)
		}
		if !reflect.DeepEqual(digitForDigit(t, ran[0].Arguments), digitForDigit(t, c.Args)) {
			t.Errorf("the tool got %s, want %s", ran[0].Arguments, c.Args)
		}
		untouched := c.Name == c.Tool && string(ran[0].Arguments) == c.Arguments
		st.Equal(t, "untouched", untouched, strings.HasPrefix(c.Kind, "control"))
		st.Equal(t, "no repair is listed", len(result.GetRepairs()) == 0, untouched)
	})
}

func TestWithRepairOffNothingIsChangedAndNamesAreSuggested(t *testing.T) {
	play(t, startCorpus(t, st.Config("repair: false")), func(t *testing.T, c corpusCase, result *pb.ToolResult, ran []*tool.Call) {
		st.Equal(t, "repairs", len(result.GetRepairs()), 0)
		if len(ran) > 0 && (ran[0].Spec.Name != c.Name || string(ran[0].Arguments) != c.Arguments) {
			t.Errorf("%s ran with %s", ran[0].Spec.Name, ran[0].Arguments)
		}
		if strings.HasPrefix(c.Kind, "control") {
			st.Want(t, result, tool.OK)
		}
		if suggestions := result.GetError().GetSuggestions(); c.Expect == "run" && c.Name != c.Tool && slices.Index(suggestions, c.Tool) != 0 {
			t.Errorf("suggestions are %v, want %s first", suggestions, c.Tool)
		}
	})
}
