// Package policytest checks a user's file of calls and expected decisions against their config.
package policytest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/arguments"
	"github.com/toolsidecar/toolsidecar/internal/policy"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// File is a file of policy tests.
type File struct {
	// Config is the path of the config under test, relative to the file.
	Config string `yaml:"config"`
	Tests  []Test `yaml:"tests"`
}

// Test is one call and the decision that it should get.
type Test struct {
	Name string `yaml:"name"`
	Tool string `yaml:"tool"`
	// Arguments are keys and values, or a model's raw text.
	Arguments Value `yaml:"arguments"`
	Session   struct {
		ID        string            `yaml:"id"`
		Turn      string            `yaml:"turn_id"`
		Planning  bool              `yaml:"planning"`
		Principal string            `yaml:"principal"`
		Labels    map[string]string `yaml:"labels"`
	} `yaml:"session"`
	Expect *tool.Verdict `yaml:"expect"`
	// Reason, if set, must be part of the reason that is given.
	Reason string `yaml:"reason"`
}

// Validate refuses a test that checks nothing.
func (t Test) Validate() error {
	if t.Tool == "" || t.Expect == nil {
		return errors.New("a test needs tool, and expect: allow, ask or deny")
	}
	return nil
}

// Outcome is how a test went.
type Outcome struct {
	Name   string `json:"name"`
	Passed bool   `json:"passed"`
	Want   string `json:"want"`
	// Got is a verdict, or "error" if the call did not get as far as a decision.
	Got    string `json:"got"`
	Reason string `json:"reason,omitempty"`
	Note   string `json:"note,omitempty"`
}

// Run gives check the test's call. A tool that check does not know, such as an agent's own, is
// judged by the policy alone, as one that may write and has no schema.
func (t Test) Run(ctx context.Context, check func(context.Context, tool.Request) *tool.Result, p *policy.Policy) Outcome {
	out := Outcome{Name: cmp.Or(t.Name, t.Tool), Want: t.Expect.String(), Got: "error"}
	raw, isText := t.Arguments.decoded.(string)
	if !isText {
		encoded, err := json.Marshal(t.Arguments.decoded)
		if err != nil {
			out.Reason = fmt.Sprintf("the arguments are not JSON: %v", err)
			return out
		}
		if raw = string(encoded); t.Arguments.decoded == nil {
			raw = "{}"
		}
	}
	s := t.Session
	session := tool.Session{ID: cmp.Or(s.ID, tool.DefaultSession), Turn: s.Turn, Planning: s.Planning, Principal: s.Principal, Labels: s.Labels}
	switch result := check(ctx, tool.Request{Name: t.Tool, RawArguments: raw, Session: session}); {
	case result.Status == tool.OK:
		out.Got = "allow"
	case result.Status == tool.ApprovalRequired:
		out.Got, out.Reason = "ask", result.Error.Message
	case result.Error.Stage == "gate" || result.Error.Code == "tool_not_available":
		out.Got, out.Reason = "deny", result.Error.Message
	case result.Error.Stage == "resolve":
		d := byName(t.Tool, raw, &session, p)
		out.Got, out.Reason, out.Note = d.Verdict.String(), d.Reason, "no such tool is running here, so it was judged by its name, as one that may write"
	default:
		out.Reason = result.Error.Message
	}
	if !strings.Contains(out.Reason, t.Reason) {
		out.Want += fmt.Sprintf(" with %q in the reason", t.Reason)
	}
	out.Passed = out.Got == out.Want
	return out
}

func byName(name, raw string, session *tool.Session, p *policy.Policy) policy.Decision {
	if session.Planning {
		return policy.Decision{Verdict: tool.Deny, Reason: "The session is in planning mode."}
	}
	in := policy.Input{Tool: name, Default: tool.Allow, Session: session, Args: func() map[string]any {
		return arguments.NewSchema([]byte("{}")).WithDefaults([]byte(raw))
	}}
	if strings.HasPrefix(name, "mcp__") {
		in.Default = tool.Ask
	}
	return p.Decide(in)
}
