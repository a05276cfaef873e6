package approval_test

import (
	"errors"
	"testing"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

var (
	whole     = tool.Reach{WholeTool: true}
	prefix    = tool.Reach{CommandPrefix: []string{"git", "status"}}
	unguarded = tool.Reach{CommandPrefix: []string{"git", "status"}, LeaveGuard: true}
)

func TestGrantCoversWhatItSaysAndNoMore(t *testing.T) {
	type need = approval.Question
	line := func(text string) func(*need) {
		return func(n *need) { n.Line = policy.ReadLine(&tool.Shell{Line: text}) }
	}
	same := func(*need) {}
	leaves := func(n *need) { n.LeavesGuard = true }
	for _, c := range []struct {
		name  string
		scope tool.Scope
		reach tool.Reach
		edit  func(*need)
		want  bool
	}{
		{"the exact call", tool.Once, tool.Reach{}, same, true},
		{"the exact call, which leaves a guard", tool.Once, tool.Reach{}, leaves, true},
		{"another call", tool.Always, tool.Reach{}, func(n *need) { n.Digest.Now = "other" }, false},
		{"another session", tool.ForSession, whole, func(n *need) { n.Session = "other" }, false},
		{"another principal", tool.ForSession, whole, func(n *need) { n.Principal = "other" }, false},
		{"another session, always", tool.Always, tool.Reach{}, func(n *need) { n.Session = "other" }, true},
		{"another tool", tool.Always, whole, func(n *need) { n.Tool = "other" }, false},
		{"a changed tool", tool.Always, whole, func(n *need) { n.Definition = "other" }, false},
		{"any call of the tool", tool.Always, whole, func(n *need) { n.Digest.Now = "other" }, true},
		{"the whole tool and a guard", tool.Always, whole, leaves, false},
		{"a prefix and a guard", tool.Always, prefix, leaves, false},
		{"a prefix that may leave it", tool.Always, unguarded, leaves, true},
		{"a longer command", tool.Always, prefix, line("git status -s *.go 2>&1 >/dev/null"), true},
		{"a second command", tool.Always, prefix, line("git status; echo x"), false},
		{"one behind a carriage return", tool.Always, unguarded, line("git status \\\r\ntouch m"), false},
		{"a redirection", tool.Always, prefix, line("git status > README.md"), false},
		{"a variable", tool.Always, prefix, line("PATH=. git status"), false},
		{"no command line", tool.Always, prefix, func(n *need) { n.Line = policy.ReadLine(nil) }, false},
	} {
		n := need{Session: "s", Principal: "p", Tool: "sh", Definition: "d", Digest: approval.Digests{Now: "x"}}
		line("git status")(&n)
		c.edit(&n)
		g := tool.Grant{Session: "s", Principal: "p", Tool: "sh", Definition: "d", Digest: "x", Scope: c.scope, Reach: c.reach}
		if got := n.CoveredBy(&g); got != c.want {
			t.Errorf("%s: covered is %t", c.name, got)
		}
	}
}

func TestDecisionMovesOnlyAPendingEscalation(t *testing.T) {
	type decision = approval.Decision
	now := time.Unix(1000, 0)
	approve, widen := decision{Approve: true}, decision{Approve: true, Scope: tool.Always, Reach: prefix}
	for _, c := range []struct {
		name      string
		decisions []decision
		after     time.Duration
		state     tool.EscalationState
		err       error
	}{
		{"approved", []decision{approve}, 0, tool.Approved, nil},
		{"denied twice", []decision{{}, {}}, 0, tool.Denied, nil},
		{"widened twice", []decision{widen, widen}, 0, tool.Approved, nil},
		{"approved, then denied", []decision{approve, {}}, 0, tool.Approved, approval.ErrDecided},
		{"denied, then approved", []decision{{}, approve}, 0, tool.Denied, approval.ErrDecided},
		{"another scope", []decision{approve, widen}, 0, tool.Approved, approval.ErrDecided},
		{"another reach", []decision{widen, {Approve: true, Scope: tool.Always, Reach: unguarded}}, 0, tool.Approved, approval.ErrDecided},
		{"too late", []decision{approve}, time.Minute, tool.Pending, approval.ErrDecided},
		{"widened for one run", []decision{{Approve: true, Reach: whole}}, 0, tool.Pending, approval.ErrInvalid},
		{"a widened denial", []decision{{Scope: tool.Always, Reach: whole}}, 0, tool.Pending, approval.ErrInvalid},
		{"leave_guard alone", []decision{{Approve: true, Reach: tool.Reach{LeaveGuard: true}}}, 0, tool.Pending, approval.ErrInvalid},
		{"two reaches", []decision{{Approve: true, Scope: tool.Always, Reach: tool.Reach{WholeTool: true, CommandPrefix: []string{"a"}}}}, 0, tool.Pending, approval.ErrInvalid},
	} {
		e := &tool.Escalation{State: tool.Pending, Expires: now.Add(time.Minute)}
		var (
			given *tool.Grant
			err   error
		)
		for _, d := range c.decisions {
			earlier := given
			given, err = d.Apply(e, earlier, now.Add(c.after), time.Hour)
			if earlier != nil && given != nil && given != earlier {
				t.Errorf("%s: a second grant was made", c.name)
			}
			if given != nil && given.Expires.IsZero() == (given.Scope == tool.Once) {
				t.Errorf("%s: a grant with the scope %v expires at %v", c.name, given.Scope, given.Expires)
			}
		}
		if e.State != c.state || !errors.Is(err, c.err) || (given != nil) != (err == nil && c.state == tool.Approved) {
			t.Errorf("%s: %v, the grant %v and the error %v", c.name, e.State, given, err)
		}
	}
}
