package toolsidecar

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// startPatience is how long a session's first list waits for MCP servers that are starting.
const startPatience = 30 * time.Second

// Tools lists the tools to show the model. Call it before each request to the model: tools that
// search_tools has found, and read_output after a truncated result, are added at the end.
// With a query it lists the tools in scope that match, best first.
func (s *Session) Tools(ctx context.Context, query string) (tools []*pb.Tool, err error) {
	s.mu.Lock()
	request := &pb.ListToolsRequest{Session: s.message(), Query: query, FoundTools: s.found}
	if !s.listed {
		request.Wait = durationpb.New(startPatience)
	}
	s.listed = true
	s.mu.Unlock()
	for more := true; more && err == nil; more = request.GetPageToken() != "" {
		err = s.client.persist(ctx, func() (bool, error) {
			page, err := s.client.ListTools(ctx, request)
			if err == nil {
				tools, request.PageToken = append(tools, page.GetTools()...), page.GetNextPageToken()
			}
			return false, err
		})
	}
	if s.o.Tools == nil && !tool.MatchAny(s.o.Builtins, tool.ReadOutput) && !slices.Contains(request.GetFoundTools(), tool.ReadOutput) {
		tools = slices.DeleteFunc(tools, func(t *pb.Tool) bool { return t.GetName() == tool.ReadOutput && t.GetSource() == string(tool.Builtin) })
	}
	return tools, err
}

// receive notes the tools that the results tell of, and fetches each structured output that was too large for its result.
func (s *Session) receive(ctx context.Context, results []*pb.ToolResult) {
	for _, r := range results {
		s.mu.Lock()
		s.found = tool.AddFound(s.found, r)
		s.mu.Unlock()
		if r.GetOutputLeftOut() {
			// The call has its result, which a failure here must not take away. OutputLeftOut then stays set.
			whole, _ := s.client.GetOutput(ctx, &pb.GetOutputRequest{SessionId: s.o.ID, ExecutionId: r.GetExecutionId()})
			r.OutputJson = whole.GetOutputJson()
			r.OutputLeftOut = r.GetOutputJson() == ""
		}
	}
}
