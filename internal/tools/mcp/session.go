package mcp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const (
	// lastHandshakeVersion is the last revision of the protocol that starts with "initialize".
	lastHandshakeVersion = "2025-11-25"
	maxTools             = 10_000
)

var implementation = &sdk.Implementation{Name: "toolsidecar", Version: tool.Version}

// session is one life of a server.
type session struct {
	conn   *stdio
	client *sdk.ClientSession
	// meta is what each request carries, in the revisions that have no handshake.
	meta map[string]any
	// changed gets a value when the server's tools have changed.
	changed chan struct{}
}

// connect opens with "initialize", and only if the server refuses that with "server/discover". The
// other way round, many older servers would crash or never answer.
func (u *upstream) connect(ctx context.Context) (*session, error) {
	settings, err := u.settings.expand(u.Workspace)
	if err != nil {
		return nil, err
	}
	if settings.Command == "" {
		return nil, errors.New("it has a url, and only stdio servers are supported")
	}
	s, err := u.open(ctx, settings, lastHandshakeVersion)
	if errors.As(err, new(*jsonrpc.Error)) {
		return u.open(ctx, settings, "")
	}
	return s, err
}

func (u *upstream) open(ctx context.Context, settings Server, version string) (*session, error) {
	p, err := startProcess(settings, u.Workspace)
	if err != nil {
		return nil, err
	}
	s := &session{conn: newStdio(p, u.Redact), changed: make(chan struct{}, 1)}
	client := sdk.NewClient(implementation, &sdk.ClientOptions{
		Capabilities: &sdk.ClientCapabilities{},
		ToolListChangedHandler: func(context.Context, *sdk.ToolListChangedRequest) {
			select {
			case s.changed <- struct{}{}:
			default:
			}
		},
	})
	if s.client, err = client.Connect(ctx, s.conn, &sdk.ClientSessionOptions{ProtocolVersion: version}); err != nil {
		s.conn.Close()
		switch {
		case ctx.Err() != nil:
			return nil, errors.New(p.explain("it did not answer within its startup_timeout", u.Redact))
		case errors.As(err, new(*jsonrpc.Error)):
			return nil, err
		}
		return nil, s.conn.err
	}
	if version := s.client.InitializeResult().ProtocolVersion; version > lastHandshakeVersion {
		s.meta = map[string]any{sdk.MetaKeyProtocolVersion: version, sdk.MetaKeyClientInfo: implementation, sdk.MetaKeyClientCapabilities: struct{}{}}
	}
	return s, nil
}

func (s *session) close() {
	s.conn.Close()
	_ = s.client.Close() // Its connection is gone already.
}

type params struct {
	Cursor    string         `json:"cursor,omitzero"`
	Name      string         `json:"name,omitzero"`
	Arguments jsontext.Value `json:"arguments,omitzero"`
	Meta      map[string]any `json:"_meta,omitempty"`
}

func (s *session) request(ctx context.Context, method string, p params, result any) error {
	if p.Meta == nil {
		p.Meta = s.meta
	} else {
		maps.Copy(p.Meta, s.meta)
	}
	// Marshal takes the line breaks out of the arguments, and leaves their numbers as they are.
	encoded, err := jsonv2.Marshal(p, lenient, jsontext.PreserveRawStrings(true))
	if err != nil {
		return unsentError{err}
	}
	raw, err := s.conn.request(ctx, method, encoded)
	if err != nil {
		return err
	}
	if err := jsonv2.Unmarshal(raw, result, lenient); err != nil {
		return fmt.Errorf("%w: %w", errMalformed, err)
	}
	return nil
}

var errMalformed = errors.New("its answer does not follow the protocol")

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
		var page struct {
			Tools      []jsontext.Value `json:"tools"`
			NextCursor string           `json:"nextCursor"`
		}
		err := s.request(ctx, "tools/list", params{Cursor: cursor}, &page)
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
