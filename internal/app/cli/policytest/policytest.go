// Package policytest tries a config without running a tool: on a user's file of calls and expected
// decisions, and on the calls in a journal.
package policytest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// File is a file of policy tests.
type File struct {
	// Config is the path of the config under test, relative to the file.
	Config string `yaml:"config"`
	// Tools describes an agent's own functions, by name.
	Tools map[string]Function `yaml:"tools"`
	Tests []Test              `yaml:"tests"`
}

// Function describes a tool that the config does not bring.
type Function struct {
	// Schema is a JSON Schema, as keys and values or as text.
	Schema     *Value `yaml:"schema"`
	ReadOnly   bool   `yaml:"read_only"`
	Idempotent bool   `yaml:"idempotent"`
}

// Session is who makes a call.
type Session struct {
	ID          string            `yaml:"id"`
	Turn        string            `yaml:"turn_id"`
	Planning    bool              `yaml:"planning"`
	Principal   string            `yaml:"principal"`
	Labels      map[string]string `yaml:"labels"`
	Credentials map[string]string `yaml:"credentials"`
}

func (s *Session) session() tool.Session {
	return tool.Session{ID: cmp.Or(s.ID, tool.DefaultSession), Turn: s.Turn, Planning: s.Planning, Principal: s.Principal, Labels: s.Labels, Credentials: s.Credentials}
}

// Test is one call and the decision that it should get.
type Test struct {
	Name string `yaml:"name"`
	// Earlier is what has happened before the call. No other test sees it.
	Earlier []Step `yaml:"earlier"`
	Tool    string `yaml:"tool"`
	// Arguments are keys and values, or a model's raw text.
	Arguments *Value        `yaml:"arguments"`
	Session   Session       `yaml:"session"`
	Expect    *tool.Verdict `yaml:"expect"`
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

// Step is one thing that has happened: a call, a text that the model was given, or time.
type Step struct {
	Tool      string `yaml:"tool"`
	Arguments *Value `yaml:"arguments"`
	// Output is what the call returned: text, or keys and values.
	Output    *Value        `yaml:"output"`
	User      string        `yaml:"user"`
	Untrusted string        `yaml:"untrusted"`
	Wait      time.Duration `yaml:"wait"`
	// Session is the test's unless it is given.
	Session *Session `yaml:"session"`
}

// Validate refuses a step that is none or several.
func (s Step) Validate() error {
	kinds := []bool{s.Tool != "", s.User != "", s.Untrusted != "", s.Wait != 0}
	if len(slices.DeleteFunc(kinds, func(is bool) bool { return !is })) != 1 {
		return errors.New("a step has one of tool, user, untrusted and wait")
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

// Run gives the outcome of each test, under the config that the options name.
func (f *File) Run(ctx context.Context, o daemon.Options) ([]Outcome, error) {
	outcomes := make([]Outcome, len(f.Tests))
	// Tests without earlier steps change nothing, and so can share a sidecar.
	groups := [][]int{nil}
	for i, t := range f.Tests {
		if len(t.Earlier) == 0 {
			groups[0] = append(groups[0], i)
		} else {
			groups = append(groups, []int{i})
		}
	}
	for n, group := range slices.DeleteFunc(groups, func(group []int) bool { return group == nil }) {
		err := rehearse(ctx, o, time.Now(), func(r *rehearsal) error {
			for name, function := range f.Tools {
				schema, err := asText(function.Schema)
				if err == nil {
					err = r.offer(tool.Spec{Name: name, Schema: []byte(schema), ReadOnly: function.ReadOnly, Idempotent: function.Idempotent})
				}
				if err != nil {
					return fmt.Errorf("tools.%s: %w", name, err)
				}
			}
			for _, i := range group {
				outcomes[i] = f.Tests[i].run(ctx, r)
			}
			if n == 0 {
				r.WarnOfUnmatched()
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return outcomes, nil
}

// asText gives a text as it is, and keys and values as JSON.
func asText(value *Value) (string, error) {
	if value == nil {
		return "{}", nil
	}
	if text, isText := value.decoded.(string); isText {
		return text, nil
	}
	encoded, err := json.Marshal(value)
	if err != nil {
		return "", fmt.Errorf("it is not JSON: %w", err)
	}
	return string(encoded), nil
}

func (t Test) run(ctx context.Context, r *rehearsal) Outcome {
	out := Outcome{Name: cmp.Or(t.Name, t.Tool), Want: t.Expect.String(), Got: undecided}
	for i, step := range t.Earlier {
		if err := step.play(ctx, r, cmp.Or(step.Session, &t.Session).session()); err != nil {
			out.Reason = fmt.Sprintf("earlier[%d]: %v", i, err)
			return out
		}
	}
	arguments, err := asText(t.Arguments)
	if err != nil {
		out.Reason = fmt.Sprintf("arguments: %v", err)
		return out
	}
	checked := r.check(ctx, tool.Request{Name: t.Tool, RawArguments: arguments, Session: t.Session.session()}, false)
	out.Got = decision(checked.Result)
	if checked.Error != nil {
		out.Reason = checked.Error.Message
	}
	var notes []string
	if r.standIns[checked.Tool] {
		notes = append(notes, "no such tool is running here, so it was judged by its name, as one that may write")
	}
	for _, shadow := range checked.Shadows {
		notes = append(notes, fmt.Sprintf("in shadow mode, %s would %s", shadow.GetName(), shadow.GetDecision()))
	}
	out.Note = strings.Join(notes, "; ")
	if !strings.Contains(out.Reason, t.Reason) {
		out.Want += fmt.Sprintf(" with %q in the reason", t.Reason)
	}
	out.Passed = out.Got == out.Want
	return out
}

func (s Step) play(ctx context.Context, r *rehearsal, session tool.Session) error {
	if s.Wait != 0 {
		r.setTime(r.time().Add(s.Wait))
		return nil
	}
	if s.Tool == "" {
		return r.Operator().RecordContext(ctx, &session, s.User+s.Untrusted, s.User != "")
	}
	arguments, argumentsErr := asText(s.Arguments)
	output, outputErr := asText(s.Output)
	if err := errors.Join(argumentsErr, outputErr); err != nil {
		return err
	}
	request := tool.Request{Name: s.Tool, RawArguments: arguments, Session: session}
	r.check(ctx, request, false)
	if result := r.Chain().Assume(ctx, request, tool.Output{Text: output}); result.Status != tool.OK {
		return errors.New("the call could not have run: " + result.Text)
	}
	return nil
}
