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

	"github.com/go-json-experiment/json/jsontext"

	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// Settings is the config's "approval" block.
type Settings struct {
	// TTL is how long an escalation, a denial and an unspent grant for one run last.
	TTL time.Duration `yaml:"ttl"`
	// MaxPending is how many escalations one session may have waiting.
	MaxPending int `yaml:"max_pending"`
	// MaxPendingMB is how many MiB of arguments those may hold together.
	MaxPendingMB int64 `yaml:"max_pending_mb"`
	// Webhook is told of escalations and of unknown outcomes.
	Webhook *Webhook `yaml:"webhook"`
}

// Defaults returns the settings of an empty config.
func Defaults() Settings { return Settings{TTL: 24 * time.Hour, MaxPending: 100, MaxPendingMB: 16} }

// Validate checks the ranges.
func (s Settings) Validate() error {
	if s.TTL <= 0 || s.MaxPending < 1 {
		return errors.New("ttl and max_pending must be more than 0")
	}
	if s.MaxPendingMB < 1 || s.MaxPendingMB > 1<<20 {
		return errors.New("max_pending_mb must be from 1 to 1048576")
	}
	return nil
}

// maxShownPatch is how much of an edit its escalation shows.
const maxShownPatch = 16 << 10

// NewID makes the id of an escalation or a grant, short enough to type.
func NewID(prefix string) string { return prefix + strings.ToLower(rand.Text()[:16]) }

// Decision is what the operator says of an escalation.
type Decision struct {
	Approve bool
	Scope   tool.Scope
	Reach   tool.Reach
	// Patch edits the call's arguments.
	Patch  string
	Reason string
	By     Actor
	// More holds the ids of further escalations that get the same decision.
	More []string
}

// The ways in which a decision can be wrong.
var (
	ErrInvalid   = errors.New("the decision is not valid")
	ErrDecided   = errors.New("the escalation is no longer pending")
	ErrNotDenied = errors.New("the escalation is no denial")
	ErrForbidden = errors.New("the config does not give this to the approver")
)

// Apply moves a pending escalation to its decided state, and returns the grant that this gives,
// lacking only the call's identity. given is the grant of an earlier approval, if there was one.
// The same decision a second time changes nothing and returns that.
func (d Decision) Apply(e *tool.Escalation, given *tool.Grant, now time.Time, ttl time.Duration) (*tool.Grant, error) {
	d.Scope = cmp.Or(d.Scope, tool.Once)
	if err := d.Validate(); err != nil {
		return nil, err
	}
	if d.Scope != tool.Once && d.Scope != tool.Always && e.Session.Labels[tool.SharedLabel] != "" {
		d.Scope, d.Reach = tool.Once, tool.Reach{}
	}
	switch {
	case e.State == tool.Denied && !d.Approve:
		return nil, nil
	case e.State == tool.Approved && d.Approve && e.Scope == d.Scope && given != nil && sameReach(given.Reach, d.Reach) && given.Patch == d.Patch:
		return given, nil
	case e.State == tool.Approved || e.State == tool.Denied:
		verb := map[bool]string{true: "approved", false: "denied"}[e.State == tool.Approved]
		return nil, fmt.Errorf("%w: %s was %s by %s, with another decision or scope", ErrDecided, e.ID, verb, e.DecidedBy)
	case e.End != 0:
		return nil, fmt.Errorf("%w: %s has ended: %s", ErrDecided, e.ID, EndWords(e.End))
	case e.State != tool.Pending || !now.Before(e.Expires):
		return nil, fmt.Errorf("%w: %s has expired; the agent can send the call again", ErrDecided, e.ID)
	}
	e.Decided, e.DecidedBy, e.DecisionReason = now, d.By.String(), d.Reason
	if !d.Approve {
		e.State, e.Expires = tool.Denied, now.Add(ttl)
		return nil, nil
	}
	e.State, e.Scope, e.Patch = tool.Approved, d.Scope, text.Clip(d.Patch, maxShownPatch)
	g := &tool.Grant{
		ID: NewID("grant-"), EscalationID: e.ID, Scope: d.Scope, Session: e.Session.ID, Principal: e.Session.Principal,
		Tool: e.Tool, Reach: d.Reach, Created: now, DecidedBy: e.DecidedBy, Patch: d.Patch,
	}
	if d.By.Approver {
		g.Approver = d.By.Name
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

// Validate refuses, with ErrInvalid, a decision that fits no escalation.
func (d Decision) Validate() error {
	d.Scope = cmp.Or(d.Scope, tool.Once)
	if err := d.contradiction(); err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return nil
}

func (d Decision) contradiction() error {
	switch r := d.Reach; {
	case d.Patch != "" && (!d.Approve || d.Scope != tool.Once):
		return errors.New("only an approval with the scope ONCE can edit the arguments")
	case d.Patch != "" && len(d.More) > 0:
		return errors.New("an edit is of one call; leave out more_escalation_ids")
	case d.Patch != "" && !isObject(jsontext.Value(d.Patch)):
		return errors.New(`arguments_patch must be one JSON object with no key twice, such as {"amount": 50}`)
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
