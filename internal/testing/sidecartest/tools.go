package sidecartest

import (
	"context"
	"fmt"
	"slices"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Tool makes a tool of a function. With no Default in the spec, its calls are allowed.
func Tool(spec tool.Spec, run func(context.Context, *tool.Call) (tool.Output, error)) tool.Tool {
	if spec.Default == tool.Deny {
		spec.Default = tool.Allow
	}
	return tool.Func(spec, func(ctx context.Context, call *tool.Call, _ struct{}) (tool.Output, error) { return run(ctx, call) })
}

// standardTools take any object as their arguments.
func (s *Sidecar) standardTools() []tool.Tool {
	block := func(ctx context.Context, _ *tool.Call) (tool.Output, error) {
		s.Entered <- struct{}{}
		select {
		case <-s.Gate:
			return tool.Output{Text: "released"}, nil
		case <-ctx.Done():
			return tool.Output{}, ctx.Err()
		}
	}
	count := func(_ context.Context, call *tool.Call) (tool.Output, error) {
		return tool.Output{Text: fmt.Sprintf("run %d", s.Runs(call.Spec.Name))}, nil
	}
	return []tool.Tool{
		Tool(tool.Spec{Name: "echo", Description: "Return the arguments.", ReadOnly: true}, func(_ context.Context, call *tool.Call) (tool.Output, error) {
			return tool.Output{JSON: call.Arguments}, nil
		}),
		Tool(tool.Spec{Name: "counter", Description: "Count one up."}, count),
		Tool(tool.Spec{Name: "payment", Description: "Pay, once approved.", Default: tool.Ask}, count),
		Tool(tool.Spec{Name: "blocker", Description: "Write slowly."}, block),
		Tool(tool.Spec{Name: "slow_reader", Description: "Wait to be released.", ReadOnly: true}, block),
	}
}

type counted struct {
	tool.Tool
	s *Sidecar
}

func (c counted) Run(ctx context.Context, call *tool.Call) (tool.Output, error) {
	c.s.mu.Lock()
	seen := *call
	c.s.runs[call.Spec.Name] = append(c.s.runs[call.Spec.Name], &seen)
	c.s.mu.Unlock()
	return c.Tool.Run(ctx, call)
}

func (c counted) Inspect(call *tool.Call) (tool.Traits, error) {
	if inspector, ok := c.Tool.(tool.Inspector); ok {
		return inspector.Inspect(call)
	}
	return tool.Traits{}, nil
}

// Runs is how often a test tool has really run.
func (s *Sidecar) Runs(name string) int { return len(s.Seen(name)) }

// Seen returns the calls that a test tool was run with.
func (s *Sidecar) Seen(name string) []*tool.Call {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.runs[name])
}
