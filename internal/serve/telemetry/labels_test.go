package telemetry

import (
	"fmt"
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestAgentsFunctionsAreNamedWithinTheirOwnBound(t *testing.T) {
	m := &Metrics{named: map[tool.SourceKind]map[string]bool{}}
	for i := range 201 {
		name := fmt.Sprint("f", i)
		want := name
		if i == 200 {
			want = "(hosted)"
		}
		if got := m.label(&tool.Spec{Name: name, Kind: tool.Hosted, Source: "hosted"}); got != want {
			t.Fatalf("%s has the label %s, want %s", name, got, want)
		}
	}
	if got := m.label(&tool.Spec{Name: "mcp__a__b", Kind: tool.MCP}); got != "mcp__a__b" {
		t.Errorf("the functions have crowded out an MCP tool: %s", got)
	}
}
