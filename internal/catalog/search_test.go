package catalog_test

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// searchSet reads the tools of search.txt, and the tool that each query wants.
func searchSet(t *testing.T) (tools []tool.Tool, wanted map[string]string) {
	data, err := os.ReadFile("testdata/search.txt")
	st.Must(t, err)
	wanted = map[string]string{}
	for _, line := range strings.Split(strings.TrimSpace(string(data)), "\n")[1:] {
		columns := strings.Split(line, " | ")
		properties := map[string]any{}
		for parameter := range strings.FieldsSeq(columns[2]) {
			name, values, isEnum := strings.Cut(parameter, "=")
			properties[name] = map[string]any{}
			if isEnum {
				properties[name] = map[string]any{"enum": strings.Split(values, ",")}
			}
		}
		schema, err := json.Marshal(map[string]any{"type": "object", "properties": properties})
		st.Must(t, err)
		tools = append(tools, echo(tool.Spec{Name: columns[0], Description: columns[1], Schema: schema}))
		for query := range strings.SplitSeq(columns[3], "; ") {
			wanted[query] = columns[0]
		}
	}
	return tools, wanted
}

func TestSearchFindsTheToolAmongTheFirstFive(t *testing.T) {
	tools, wanted := searchSet(t)
	s := st.Start(t, st.Tools(tools...))
	first, five := 0, 0
	for query, want := range wanted {
		list, err := s.Client.ListTools(t.Context(), &pb.ListToolsRequest{Query: query, PageSize: 5})
		st.Must(t, err)
		place := slices.IndexFunc(list.GetTools(), func(t *pb.Tool) bool { return t.GetName() == want })
		if place == 0 {
			first++
		}
		if place >= 0 {
			five++
		}
	}
	t.Logf("of %d queries, %d find their tool first and %d among the first five", len(wanted), first, five)
	if five*100 < len(wanted)*85 {
		t.Error("that is under 85%")
	}
}
