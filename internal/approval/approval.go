// Package approval decides what an operator's decision means: which grant it gives, and which calls
// that grant covers.
package approval

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/policy"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Settings is the config's "approval" block.
type Settings struct {
	// TTL is how long an escalation, a denial and an unspent grant for one run last.
	TTL time.Duration `yaml:"ttl"`
	// MaxPending is how many escalations one session may have waiting.
	MaxPending int `yaml:"max_pending"`
}

// Defaults returns the settings of an empty config.
func Defaults() Settings { return Settings{TTL: 24 * time.Hour, MaxPending: 100} }

// Validate checks the ranges.
func (s Settings) Validate() error {
	if s.TTL <= 0 || s.MaxPending < 1 {
		return errors.New("ttl and max_pending must be more than 0")
	}
	return nil
}

// NewID makes the id of an escalation or a grant, short enough to type.
func NewID(prefix string) string { return prefix + strings.ToLower(rand.Text()[:16]) }

// Need is a call that needs a grant.
type Need struct {
	Session, Principal string
	Tool, Definition   string
	// Digest identifies the exact call.
	Digest      string
	LeavesGuard bool
	Line        policy.Line
}

// CoveredBy reports whether a grant that is still live lets the call run.
func (n *Need) CoveredBy(g *tool.Grant) bool {
	switch {
	case g.Tool != n.Tool, g.Definition != n.Definition:
		return false
	case g.Scope != tool.Always && (g.Session != n.Session || g.Principal != n.Principal):
		return false
	case !g.Reach.Widened():
		return g.Digest == n.Digest
	case n.LeavesGuard && !g.Reach.LeaveGuard:
		return false
	case len(g.Reach.CommandPrefix) > 0:
		// A variable or a redirection can make any command do anything.
		return n.Line.StartsWith(g.Reach.CommandPrefix) && n.Line.Plain
	}
	return g.Reach.WholeTool
}

// Decision is what the operator says of an escalation.
type Decision struct {
	Approve    bool
	Scope      tool.Scope
	Reach      tool.Reach
	Reason, By string
}

// The ways in which a decision can be wrong.
var (
	ErrInvalid = errors.New("the decision is not valid")
	ErrDecided = errors.New("the escalation is no longer pending")
)

// Apply moves a pending escalation to its decided state, and returns the grant that this gives,
// lacking only the call's identity. given is the grant of an earlier approval, if there was one.
// The same decision a second time changes nothing and returns that.
func (d Decision) Apply(e *tool.Escalation, given *tool.Grant, now time.Time, ttl time.Duration) (*tool.Grant, error) {
	d.Scope = cmp.Or(d.Scope, tool.Once)
	if err := d.validate(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	if d.Scope != tool.Once && d.Scope != tool.Always && e.Session.Labels[tool.SharedLabel] != "" {
		d.Scope, d.Reach = tool.Once, tool.Reach{}
	}
	switch {
	case e.State == tool.Denied && !d.Approve:
		return nil, nil
	case e.State == tool.Approved && d.Approve && e.Scope == d.Scope && given != nil && sameReach(given.Reach, d.Reach):
		return given, nil
	case e.State == tool.Approved || e.State == tool.Denied:
		verb := map[bool]string{true: "approved", false: "denied"}[e.State == tool.Approved]
		return nil, fmt.Errorf("%w: %s was %s by %s, with another decision or scope", ErrDecided, e.ID, verb, e.DecidedBy)
	case e.State != tool.Pending || !now.Before(e.Expires):
		return nil, fmt.Errorf("%w: %s has expired; the agent can send the call again", ErrDecided, e.ID)
	}
	e.Decided, e.DecidedBy, e.DecisionReason = now, cmp.Or(d.By, "operator"), d.Reason
	if !d.Approve {
		e.State, e.Expires = tool.Denied, now.Add(ttl)
		return nil, nil
	}
	e.State, e.Scope = tool.Approved, d.Scope
	g := &tool.Grant{
		ID: NewID("grant-"), EscalationID: e.ID, Scope: d.Scope, Session: e.Session.ID, Principal: e.Session.Principal,
		Tool: e.Tool, Reach: d.Reach, Created: now, DecidedBy: e.DecidedBy,
	}
	if d.Scope == tool.Once {
		g.Expires = now.Add(ttl)
	}
	return g, nil
}

// OnceSuffix ends the id of a grant that SingleRun made.
const OnceSuffix = "-once"

// SingleRun gives the grant that comes with a widened one. It lets the call that was shown to the
// operator run once, for the session that asked, even if the widened grant does not cover it.
func SingleRun(widened *tool.Grant, ttl time.Duration) *tool.Grant {
	g := *widened
	g.ID, g.Scope, g.Reach, g.Expires = g.ID+OnceSuffix, tool.Once, tool.Reach{}, g.Created.Add(ttl)
	return &g
}

func (d Decision) validate() error {
	switch r := d.Reach; {
	case r.WholeTool && len(r.CommandPrefix) > 0:
		return errors.New("a grant reaches the whole tool or a command prefix, not both")
	case r.Widened() && (!d.Approve || d.Scope == tool.Once):
		return errors.New("only an approval with the scope SESSION or ALWAYS can be widened")
	case r.LeaveGuard && !r.Widened():
		return errors.New("leave_guard belongs to a widened grant; a grant for the exact call already covers what it asks")
	}
	return nil
}

func sameReach(a, b tool.Reach) bool {
	return a.WholeTool == b.WholeTool && a.LeaveGuard == b.LeaveGuard && slices.Equal(a.CommandPrefix, b.CommandPrefix)
}
