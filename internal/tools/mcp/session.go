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

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const (
	// maxMessageBytes is the size of the largest message that a server may send.
	maxMessageBytes = 32 << 20
	maxTools        = 10_000
)

var (
	errMalformed  = errors.New("its answer does not follow the protocol")
	errTooLarge   = fmt.Errorf("it sent a message past the limit of %d MiB", maxMessageBytes>>20)
	errSlowStart  = errors.New("it did not answer within its startup_timeout")
	errNeedsInput = tool.Answerf(tool.ExecutionError, "input_required", "the server asks for input from a person or a model, which the sidecar does not give")
)

// unsentError marks a request that provably never reached the server.
type unsentError struct{ error }

// lenient reads what servers really write.
var lenient = jsonv2.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

var implementation = &sdk.Implementation{Name: "toolsidecar", Version: tool.Version}

// A link is an open connection to a server.
type link interface {
	// request makes a tools/list or tools/call request, and returns its result as the server wrote
	// it. The error is a *jsonrpc.Error if the server answered with one.
	request(ctx context.Context, method string, p params) (json.RawMessage, error)
	// ended is closed when the connection has ended, and cause then says why.
	ended() <-chan struct{}
	cause() error
	// close returns once nothing of the connection is left.
	close()
}

type params struct {
	Cursor    string         `json:"cursor,omitzero"`
	Name      string         `json:"name,omitzero"`
	Arguments jsontext.Value `json:"arguments,omitzero"`
	Meta      map[string]any `json:"_meta,omitempty"`
}

// ending is how a link tells of its end.
type ending struct {
	done chan struct{}
	err  error
}

func newEnding() ending                  { return ending{done: make(chan struct{})} }
func (e *ending) ended() <-chan struct{} { return e.done }
func (e *ending) cause() error           { return e.err }

func (e *ending) end(err error) {
	e.err = err
	close(e.done)
}

// session is one life of a server.
type session struct {
	link
	// changed gets a value when the server's tools have changed.
	changed chan struct{}
}

func (u *upstream) connect(ctx context.Context) (*session, error) {
	settings, err := u.settings.expand(u.Workspace, u.AddSecret)
	u.AddSecret = func(...string) {} // The environment does not change, so once is enough.
	if err != nil {
		return nil, err
	}
	s := &session{changed: make(chan struct{}, 1)}
	// With no capability and no handler, the SDK answers a request for input or sampling with an error.
	client := sdk.NewClient(implementation, &sdk.ClientOptions{
		Capabilities: &sdk.ClientCapabilities{},
		ToolListChangedHandler: func(context.Context, *sdk.ToolListChangedRequest) {
			select {
			case s.changed <- struct{}{}:
			default:
			}
		},
	})
	if settings.URL != "" {
		s.link, err = dial(ctx, settings, client)
	} else {
		s.link, err = u.launch(ctx, settings, client)
	}
	return s, err
}

func (s *session) decode(ctx context.Context, method string, p params, result any) error {
	raw, err := s.request(ctx, method, p)
	if err != nil {
		return err
	}
	if err := jsonv2.Unmarshal(raw, result, lenient); err != nil {
		return fmt.Errorf("%w: %w", errMalformed, err)
	}
	return nil
}

type toolPage struct {
	Tools      []jsontext.Value `json:"tools"`
	NextCursor string           `json:"nextCursor"`
}

type definition struct {
	Name        string          `json:"name"`
	Description string          `json:"description"`
	InputSchema json.RawMessage `json:"inputSchema"`
	Annotations struct {
		ReadOnly   bool `json:"readOnlyHint"`
		Idempotent bool `json:"idempotentHint"`
	} `json:"annotations"`
}

// list pages to the end of the server's tools. One that cannot be read is skipped, and reported.
func (s *session) list(ctx context.Context, skip func(error)) ([]definition, error) {
	var all []definition
	cursors, names := map[string]bool{}, map[string]bool{}
	for cursor := ""; !cursors[cursor]; {
		cursors[cursor] = true
		var page toolPage
		err := s.decode(ctx, "tools/list", params{Cursor: cursor}, &page)
		if e, ok := errors.AsType[*jsonrpc.Error](err); ok && e.Code == jsonrpc.CodeMethodNotFound {
			break // A server of prompts or resources only.
		} else if err != nil {
			return nil, fmt.Errorf("it did not list its tools: %w", err)
		}
		for _, raw := range page.Tools {
			var d definition
			if err := jsonv2.Unmarshal(raw, &d, lenient); err != nil {
				skip(err)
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
