package tool_test

import (
	"strings"
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestPatternsAndScope(t *testing.T) {
	for _, c := range []struct {
		pattern, name string
		want          bool
	}{
		{"*", "", true}, {"a*b*c", "aXbbYc", true}, {"a*b", "abX", false}, {"?", "é", true}, {"??", "é", false}, {"[a", "[a", true}, {"a", "A", false},
	} {
		if got := tool.Match(c.pattern, c.name); got != c.want {
			t.Errorf("%q against %q is %t", c.name, c.pattern, got)
		}
	}
	session := (&tool.Session{Allowed: [][]string{{"a*"}}, Disabled: []string{"ab"}}).Narrow([]string{"?b", "?c", "bc"})
	for name, want := range map[string]bool{"ac": true, "ab": false, "ad": false, "bc": false} {
		if session.Sees(name) != want {
			t.Errorf("a narrowed session sees %s: %t", name, !want)
		}
	}
}

func TestCountersAreNotUnique(t *testing.T) {
	for id, want := range map[string]bool{
		"": false, "call_0": false, "functions.refund:12": false, "chatcmpl-123": false, "7": false,
		"D681PevKs": true, "call_Ab3dE6gHiJ": true, "0199c5a2-7d3e-7c11-8a3b-123456789012": true,
	} {
		if tool.IsUnique(id) != want {
			t.Errorf("%q is unique: %t", id, !want)
		}
	}
}

func TestResultTellsTheModelWhatIsKnown(t *testing.T) {
	failure := func(mayHaveActed bool) *tool.Error { return &tool.Error{Message: "boom", MayHaveActed: mayHaveActed} }
	for _, c := range []struct {
		result     tool.Result
		settled    tool.Outcome
		status     tool.Status
		has, lacks string
	}{
		{tool.Result{Status: tool.OK}, 0, tool.OK, "no text output", "failed"},
		{tool.Result{Status: tool.Failed, Error: failure(false)}, 0, tool.Failed, "boom", "may have"},
		{tool.Result{Status: tool.Failed, Error: failure(true)}, 0, tool.Failed, "may have taken effect", "unknown"},
		{tool.Result{Status: tool.OutcomeUnknown, Error: failure(false)}, 0, tool.OutcomeUnknown, "may have taken effect", "failed"},
		{tool.Result{Status: tool.OutcomeUnknown, Error: failure(false)}, tool.Applied, tool.OK, "took effect", "boom"},
		{tool.Result{Status: tool.Failed, Error: failure(true)}, tool.Applied, tool.OK, "although it reported an error: boom", "may have"},
		{tool.Result{Status: tool.Failed, Error: failure(true)}, tool.NotApplied, tool.Skipped, "changed nothing", "may have"},
	} {
		c.result.Resolve(c.settled, "")
		if words := c.result.Explain(); c.result.Status != c.status || !strings.Contains(words, c.has) || strings.Contains(words, c.lacks) {
			t.Errorf("%v: %s", c.result.Status, words)
		}
	}
}

func TestDerivedKeyCannotBeACallersOwn(t *testing.T) {
	derived := tool.Key{Name: "k"}.Child("1").Child("0")
	if derived == (tool.Key{Name: "k#1#0"}) || derived.String() != "k#1#0" || !new(tool.Key).Child("1").IsZero() {
		t.Errorf("the key is %#v", derived)
	}
}
