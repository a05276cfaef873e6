// Package gate decides whether a call may run, must ask the operator first, or is refused. It can only read,
// so a call may be judged any number of times.
package gate

import (
	"context"
	"log/slog"
	"math/big"
	"slices"
	"strings"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/decide/breaker"
	"github.com/toolsidecar/toolsidecar/internal/decide/flow"
	"github.com/toolsidecar/toolsidecar/internal/decide/limit"
	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Settings are the gate's blocks of the config.
type Settings struct {
	Limits    limit.Settings     `yaml:"limits"`
	Policy    policy.Policy      `yaml:"policy"`
	Approval  approval.Settings  `yaml:"approval"`
	Approvers approval.Approvers `yaml:"approvers"`
	Quotas    limit.Quotas       `yaml:"quotas"`
	Flow      flow.Settings      `yaml:"flow"`
	Breaker   breaker.Settings   `yaml:"breaker"`
}

// Defaults returns the settings of an empty config.
func Defaults() Settings {
	return Settings{Limits: limit.Defaults(), Approval: approval.Defaults(), Breaker: breaker.Defaults()}
}

// Ledgers is what the gate reads from the store.
type Ledgers struct {
	// Digest is the store's keyed hash.
	Digest  func(parts ...string) string
	Journal interface {
		Call(ctx context.Context, id tool.ExecutionID) (*pb.Call, error)
		FirstOutputs(ctx context.Context, session string, values []string) (map[string]*pb.ToolResult, error)
		Spent(ctx context.Context, session, budget string) (int, error)
		Vouching(ctx context.Context, session string, yield func(call *pb.Call, whole string) bool) error
	}
	Approvals interface {
		HasOpen(session string) bool
		Standing(ctx context.Context, q *approval.Question) (approval.Standing, error)
		Escalation(ctx context.Context, id string, whole bool) (*tool.Escalation, error)
		Revoked(ctx context.Context, grant string) (bool, error)
	}
	Pools interface {
		Used(ctx context.Context, p limit.Pool) (*big.Rat, error)
		Freeing(ctx context.Context, p limit.Pool, needed *big.Rat) (freed *big.Rat, at time.Time, err error)
	}
	Exposures interface {
		Exposed(ctx context.Context, session string) bool
		Vouchers(ctx context.Context, s *tool.Session, visit func(text string, approved bool)) error
	}
}

// A Gate judges calls by one version of the config. It is safe for concurrent use.
type Gate struct {
	*Settings
	Ledgers
	Rates interface {
		CheckRate(session string, limits limit.Settings, now time.Time) *limit.Excess
	}
	Breakers interface {
		Check(upstream string, settings breaker.Settings, now time.Time) *breaker.Open
	}
	// SomeReads names read-only tools that a session has.
	SomeReads func(*tool.Session) string
	Workspace string
	Now       func() time.Time
	Log       *slog.Logger
}

// A Candidate is a call whose tool has been found, and whose arguments have been read.
type Candidate struct {
	tool.Call
	Masker *secret.Masker
	Schema *arguments.Schema
	// Identity is the same for every spelling of the arguments.
	Identity func() string
	// Previewer is nil unless its tool can show what it would do.
	Previewer tool.Previewer
	// Irreversible says that the operator has marked its tool so.
	Irreversible bool
	// Own says that the sidecar makes the call for itself: it spends nothing of a user's, and no model sees it.
	Own bool
	// Edit is set once an approver's edit has taken the place of the model's arguments.
	Edit *approval.Edit
}

// Input is the call as the operator's expressions see it.
func (c *Candidate) Input() policy.Input {
	byDefault := c.Spec.Default
	if c.Spec.ReadOnly {
		byDefault = tool.Allow // Also where only the operator's override says that it is.
	}
	return policy.Input{
		Tool: c.Spec.Name, Default: byDefault, Script: c.Spec.Script, Session: &c.Session, Shell: c.Traits.Shell, Meaning: c.Traits.Meaning,
		Args: func() map[string]any { return c.Schema.WithDefaults(c.Arguments) },
	}
}

// OldIdentities gives the identities that earlier releases had for the call.
func (c *Candidate) OldIdentities() []string {
	return c.Schema.OldIdentities(c.Arguments, c.Spec.Cosmetic)
}

func (c *Candidate) redact(s string) string { return secret.Text(c.Masker, s).Value() }

// A check refuses a call, or notes in the findings what it needs, or does neither.
type check func(*Gate, context.Context, *Candidate, *Findings) *tool.Error

// The checks. Those that say "never" come before those that say "not now".
var (
	// rules hold for every attempt of every call.
	rules = []check{(*Gate).checkPlanning, (*Gate).checkPolicy}
	// allowances hold once for each new call of a user's.
	allowances = []check{(*Gate).checkLimits, (*Gate).checkQuotas, (*Gate).checkFlow, (*Gate).checkBreaker}
	allChecks  = slices.Concat(rules, allowances)
)

// Judge gives the refusal of a call, or else what it needs. resumes names an earlier call that this one is a
// further attempt of, which has paid for it and has its approval.
func (g *Gate) Judge(ctx context.Context, c *Candidate, resumes tool.ExecutionID) (Findings, *tool.Result) {
	checks := allChecks
	if c.Own || resumes != "" {
		checks = rules
	}
	f, refusal := g.run(ctx, checks, c)
	if refusal != nil {
		return f, tool.Refuse(refusal)
	}
	if resumes != "" {
		if first, err := g.Journal.Call(ctx, resumes); err == nil && g.stands(ctx, first.GetGrantId()) {
			f.reasons = nil
		}
	}
	// Approval comes last, so that nobody is asked about a call that would be refused anyway.
	denied := g.approve(ctx, c, &f)
	return f, denied
}

func (g *Gate) run(ctx context.Context, checks []check, c *Candidate) (f Findings, refusal *tool.Error) {
	for _, check := range checks {
		if refusal = check(g, ctx, c, &f); refusal != nil {
			break
		}
	}
	return f, refusal
}

// Objection judges a call that has been admitted, by the config and the grants as they are now. It says why
// the call may make no further attempt, or returns "".
func (g *Gate) Objection(ctx context.Context, c *Candidate) string {
	f, refusal := g.run(ctx, rules, c)
	switch {
	case refusal != nil:
		return refusal.Message
	case len(f.reasons) == 0 || c.Grant != nil && g.stands(ctx, c.Grant.ID):
		return ""
	}
	if g.approve(ctx, c, &f); f.Grant != nil && f.Grant.Scope != tool.Once {
		return ""
	}
	return "It needs an approval that it does not have, or no longer has. " + strings.Join(f.reasons, " ")
}
