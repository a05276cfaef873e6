package mcp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

const maxTools = 10_000

type toolPage struct {
	Tools      []jsontext.Value `json:"tools"`
	NextCursor string           `json:"nextCursor,omitzero"`
}

type definition struct {
	Name        string          `json:"name"`
	Description string          `json:"description"`
	InputSchema json.RawMessage `json:"inputSchema"`
	Annotations hints           `json:"annotations"`
	Execution   struct {
		TaskSupport string `json:"taskSupport"`
	} `json:"execution"`
}

type hints struct {
	ReadOnly    bool  `json:"readOnlyHint"`
	Idempotent  bool  `json:"idempotentHint"`
	Destructive *bool `json:"destructiveHint"`
	OpenWorld   *bool `json:"openWorldHint"`
}

// UnmarshalJSON takes hints that cannot be read, such as PHP's [] for {}, for none. The tool then may write.
func (h *hints) UnmarshalJSON(data []byte) error {
	type plain hints
	if read := jsonv2.Unmarshal(data, (*plain)(h), lenient) == nil; !read {
		*h = hints{}
	}
	return nil
}

// list pages to the end of the server's tools. One that cannot be read is skipped, and reported.
func (s *session) list(ctx context.Context, skip func(error)) ([]definition, error) {
	var all []definition
	cursors, names := map[string]bool{}, map[string]bool{}
	for cursor := ""; !cursors[cursor]; {
		cursors[cursor] = true
		var page toolPage
		accepted, err := s.listPage(ctx, cursor, &page)
		if e, ok := errors.AsType[*jsonrpc.Error](err); ok && e.Code == jsonrpc.CodeMethodNotFound {
			break // A server of prompts or resources only.
		} else if err != nil {
			return nil, fmt.Errorf("it did not list its tools: %w", err)
		}
		for _, raw := range page.Tools {
			var d definition
			if err := jsonv2.Unmarshal(raw, &d, lenient); err != nil {
				skip(err)
			} else if s.showTools && !accepted[d.Name] {
				skip(fmt.Errorf("%q has an x-mcp-header that is not valid", d.Name))
			} else if !names[d.Name] && d.Name != "" {
				names[d.Name], all = true, append(all, d)
			}
		}
		if len(all) > maxTools || len(cursors) > maxTools {
			return nil, fmt.Errorf("it has more than %d tools or pages, which is the limit", maxTools)
		}
		cursor = page.NextCursor
	}
	return all, nil
}

// listPage also names the tools that the SDK has found valid.
func (s *session) listPage(ctx context.Context, cursor string, page *toolPage) (accepted map[string]bool, _ error) {
	accepted = map[string]bool{}
	return accepted, s.request(ctx, methodList, page, func(ctx context.Context) error {
		result, err := s.client.ListTools(ctx, &sdk.ListToolsParams{Cursor: cursor})
		if err != nil {
			return err
		}
		for _, t := range result.Tools {
			accepted[t.Name] = true
		}
		return nil
	})
}
