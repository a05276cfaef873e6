package toolsidecar

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// Tool describes a function. The contract's HostedTool describes its fields.
type Tool struct {
	Name, Description string
	// Schema replaces the one that is inferred from the function's argument.
	Schema                              json.RawMessage
	ReadOnly, Idempotent, NeedsApproval bool
	// EffectKey is a CEL expression, such as "string(args.order)". Calls with the same value are one effect.
	EffectKey string
	// Timeout is how long an attempt may go without a result or Progress. Zero means two minutes.
	Timeout time.Duration
}

type function struct {
	spec *pb.HostedTool
	run  func(context.Context, string) (any, error)
}

// Register offers run to the client's sessions, in place of any earlier tool of that name.
//
// A is a struct, whose fields are required unless they are omitempty or omitzero, and are described
// by their jsonschema tags. A string result is the model's text, and any other is sent as JSON.
// run gets the values of the context that was passed to Execute, and may be called concurrently.
func Register[A, R any](c *Client, t Tool, run func(context.Context, A) (R, error)) error {
	if valid, _ := regexp.MatchString(`^[A-Za-z0-9_-]{1,64}$`, t.Name); !valid {
		return fmt.Errorf("providers refuse the tool name %q; use 1 to 64 of A-Za-z0-9_-", t.Name)
	}
	var schema any = t.Schema
	if t.Schema == nil {
		inferred, err := jsonschema.For[A](nil)
		if err != nil {
			return fmt.Errorf("tool %s: %w", t.Name, err)
		}
		if inferred.Type != "object" {
			return fmt.Errorf("tool %s: its argument must be a struct or a map, or it needs a Schema", t.Name)
		}
		schema = inferred
	}
	encoded, err := json.Marshal(schema)
	if err != nil {
		return fmt.Errorf("tool %s: %w", t.Name, err)
	}
	c.host.add(&function{
		spec: &pb.HostedTool{
			Name: t.Name, Description: t.Description, InputSchemaJson: string(encoded),
			ReadOnly: t.ReadOnly, Idempotent: t.Idempotent, NeedsApproval: t.NeedsApproval, EffectKey: t.EffectKey,
			Timeout: durationpb.New(t.Timeout),
		},
		run: func(ctx context.Context, arguments string) (any, error) {
			var args A
			decoder := json.NewDecoder(strings.NewReader(arguments))
			decoder.UseNumber()
			if err := decoder.Decode(&args); err != nil {
				return nil, &ToolError{Category: pb.ErrorCategory_ERROR_CATEGORY_INVALID_PARAMETERS, Code: tool.CodeInvalidArguments, Message: err.Error()}
			}
			return run(ctx, args)
		},
	})
	return nil
}

type runKey struct{}

// CallFrom returns the call that a function serves, with its session and effect id, or nil.
func CallFrom(ctx context.Context) *pb.HostedCall {
	if r, ok := ctx.Value(runKey{}).(*run); ok {
		return r.call
	}
	return nil
}

// Progress tells of a function's work. It starts the call's timeout anew, up to ten times that in all, and
// wait_call shows the latest. Outside a function it does nothing.
func Progress(ctx context.Context, news string) {
	if r, ok := ctx.Value(runKey{}).(*run); ok {
		r.timer.Reset(r.call.GetTimeout().AsDuration())
		progress := &pb.HostedProgress{DispatchId: r.call.GetDispatchId(), Text: text.Head(text.Valid(news), 4096)}
		r.stream.send(&pb.ServeToolsRequest{Message: &pb.ServeToolsRequest_Progress{Progress: progress}})
	}
}

func (f *function) serve(ctx context.Context, call *pb.HostedCall) (result *pb.HostedResult) {
	defer func() {
		if p := recover(); p != nil {
			result = failure(fmt.Errorf("panic: %v", p))
			result.Error.Code = tool.CodePanic
		}
	}()
	value, err := f.run(ctx, call.GetArguments())
	if err != nil {
		return failure(err)
	}
	if s, ok := value.(string); ok {
		return &pb.HostedResult{Text: text.Valid(s)}
	}
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return unsendable(pb.ErrorCategory_ERROR_CATEGORY_EXECUTION_ERROR, tool.CodeOutputNotEncodable, fmt.Sprintf("the %T that it returned has no JSON form: %v", value, err))
	}
	return &pb.HostedResult{OutputJson: text.Valid(strings.TrimSpace(encoded.String()))}
}
