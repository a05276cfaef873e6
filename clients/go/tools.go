package toolsidecar

import (
	"context"
	"encoding/json"
	"log/slog"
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
	err = s.list(ctx, query, "", func(page *pb.ListToolsResponse) error {
		tools = append(tools, page.GetTools()...)
		return nil
	})
	return tools, err
}

// ToolDefinitions gives Tools as a provider's API takes them. The format is "openai", "openai-responses",
// "anthropic", "bedrock" or "gemini".
func (s *Session) ToolDefinitions(ctx context.Context, format string) (all []json.RawMessage, err error) {
	err = s.list(ctx, "", format, func(page *pb.ListToolsResponse) error {
		for _, warning := range page.GetWarnings() {
			slog.WarnContext(ctx, warning)
		}
		var definitions []json.RawMessage
		err := json.Unmarshal([]byte(page.GetDefinitionsJson()), &definitions)
		all = append(all, definitions...)
		return err
	})
	return all, err
}

// Instructions gives what the MCP servers in scope say of how to use their tools, for the system prompt.
func (s *Session) Instructions(ctx context.Context) (instructions string, err error) {
	err = s.list(ctx, "", "", func(page *pb.ListToolsResponse) error {
		instructions += page.GetInstructions()
		return nil
	})
	return instructions, err
}

func (s *Session) list(ctx context.Context, query, format string, take func(*pb.ListToolsResponse) error) (err error) {
	s.mu.Lock()
	request := &pb.ListToolsRequest{Session: s.message(), Query: query, FoundTools: s.found, Format: format}
	if !s.listed {
		request.Wait = durationpb.New(startPatience)
	}
	s.listed = true
	s.mu.Unlock()
	if functions, _ := s.client.host.current(); s.o.Tools == nil && functions[tool.ReadOutput] == nil && !slices.Contains(request.GetFoundTools(), tool.ReadOutput) {
		allowed := request.GetSession().GetAllowedTools()
		if i := slices.Index(allowed.GetPatterns(), tool.ReadOutput); i >= 0 { // It is shown once it is of use.
			allowed.Patterns = slices.Delete(allowed.GetPatterns(), i, i+1)
		}
	}
	for more := true; more && err == nil; more = request.GetPageToken() != "" {
		err = s.client.persist(ctx, func() (bool, error) {
			page, err := s.client.ListTools(ctx, request)
			if err == nil {
				request.PageToken, err = page.GetNextPageToken(), take(page)
			}
			return false, err
		})
	}
	return err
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
