package gate_test

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math/big"
	"strings"
	"testing"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/decide/breaker"
	"github.com/toolsidecar/toolsidecar/internal/decide/gate"
	"github.com/toolsidecar/toolsidecar/internal/decide/limit"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
	"github.com/toolsidecar/toolsidecar/internal/parse/document"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// stored is what the ledgers hold.
type stored struct {
	spent, used int
	exposed     bool
	said        string
	grant       *tool.Grant
	denied      bool
	revoked     bool
	fault       error
}

func (s stored) Call(context.Context, tool.ExecutionID) (*pb.Call, error) {
	return &pb.Call{GrantId: "g"}, s.fault
}

func (s stored) FirstOutputs(context.Context, string, []string) (map[string]*pb.ToolResult, error) {
	return nil, s.fault
}
func (s stored) Spent(context.Context, string, string) (int, error) { return s.spent, s.fault }
func (s stored) Vouching(context.Context, string, func(*pb.Call, string) bool) error {
	return s.fault
}
func (s stored) HasOpen(string) bool { return s.denied }
func (s stored) Standing(_ context.Context, q *approval.Question) (found approval.Standing, err error) {
	if s.denied {
		found.Escalation = &tool.Escalation{State: tool.Denied}
	} else if s.grant != nil && q.CoveredBy(s.grant) {
		found.Grant = s.grant
	}
	return found, s.fault
}

func (s stored) Escalation(context.Context, string, bool) (*tool.Escalation, error) {
	return &tool.Escalation{}, s.fault
}
func (s stored) Revoked(context.Context, string) (bool, error) { return s.revoked, s.fault }
func (s stored) Used(context.Context, limit.Pool) (*big.Rat, error) {
	return big.NewRat(int64(s.used), 1), s.fault
}

func (s stored) Freeing(context.Context, limit.Pool, *big.Rat) (*big.Rat, time.Time, error) {
	return nil, time.Time{}, s.fault
}
func (s stored) Exposed(context.Context, string) bool { return s.exposed }
func (s stored) Vouchers(_ context.Context, _ *tool.Session, visit func(string, bool)) error {
	visit(s.said, false)
	return s.fault
}

func newGate(t *testing.T, config string, s stored) *gate.Gate {
	t.Helper()
	settings := gate.Defaults()
	if _, err := document.Decode("config.yaml", []byte(cmp.Or(config, "{}")), &settings); err != nil {
		t.Fatal(err)
	}
	join := func(parts ...string) string { return strings.Join(parts, "|") }
	return &gate.Gate{
		Settings: &settings, Ledgers: gate.Ledgers{Digest: join, Journal: s, Approvals: s, Pools: s, Exposures: s},
		Rates: new(limit.Sessions), Breakers: new(breaker.Set), SomeReads: func(*tool.Session) string { return "look" },
		Now: time.Now, Log: slog.New(slog.DiscardHandler),
	}
}

// payment is a write that is allowed by default.
func payment(edit func(*gate.Candidate)) *gate.Candidate {
	c := &gate.Candidate{Masker: secret.New().Masker(), Schema: arguments.NewSchema([]byte(`{"type":"object"}`))}
	c.Spec = &tool.Spec{Name: "pay", Default: tool.Allow, Destinations: []string{"to"}}
	c.Session.ID, c.Arguments = "s", []byte(`{"amount":30,"to":"ann@example.com"}`)
	c.Identity = func() string { return string(c.Arguments) }
	if edit != nil {
		edit(c)
	}
	return c
}

func wholeTool(edit func(*tool.Grant)) *tool.Grant {
	g := &tool.Grant{ID: "g", Tool: "pay", Session: "s", Scope: tool.ForSession, Reach: tool.Reach{WholeTool: true}}
	if edit != nil {
		edit(g)
	}
	return g
}

const (
	asks   = "policy: {default: ask}\n"
	denies = "policy: {rules: [{name: no, tools: [pay], decision: deny}]}\n"
)

func quota(more string) string {
	return "quotas: [{name: q, amount: args.amount, max: 100, window: 1h" + more + "}]\n"
}

func TestVerdicts(t *testing.T) {
	var (
		away     = errors.New("the store is away")
		planning = func(c *gate.Candidate) { c.Session.Planning = true }
		reading  = func(c *gate.Candidate) { c.Spec.ReadOnly = true }
	)
	for name, c := range map[string]struct {
		config  string
		stored  stored
		call    func(*gate.Candidate)
		resumes tool.ExecutionID
		// want is "run", "ask" or a refusal's code, then what gates the call, and then what would.
		want string
	}{
		"nothing set":                        {want: "run"},
		"a write in planning":                {call: planning, want: "planning_mode"},
		"a read in planning":                 {call: func(c *gate.Candidate) { planning(c); reading(c) }, want: "run"},
		"planning comes before the policy":   {config: denies, call: planning, want: "planning_mode"},
		"never comes before not now":         {config: denies + "limits: {per_second: 0}", want: "policy_denied no"},
		"a grant does not lift a deny rule":  {config: denies, stored: stored{grant: wholeTool(nil)}, want: "policy_denied no"},
		"the tool asks":                      {call: func(c *gate.Candidate) { c.Traits.Ask = "It is risky" }, want: "ask tool"},
		"a budget with room":                 {config: "limits: {per_session: 2}", stored: stored{spent: 1}, want: "run"},
		"a budget with none":                 {config: "limits: {per_session: 2}", stored: stored{spent: 2}, want: "session_limit"},
		"a rate":                             {config: "limits: {per_second: 0}", want: "rate_limited"},
		"a script's call is paced later":     {config: "limits: {per_second: 0}", call: func(c *gate.Candidate) { c.Scripted = true }, want: "run"},
		"the sidecar's own call spends none": {config: "limits: {per_session: 0}", call: func(c *gate.Candidate) { c.Own = true }, want: "run"},
		"but is held to the policy":          {config: denies, call: func(c *gate.Candidate) { c.Own = true }, want: "policy_denied no"},

		"a quota filled exactly":          {config: quota(""), stored: stored{used: 70}, want: "run"},
		"a quota passed":                  {config: quota(""), stored: stored{used: 71}, want: "quota_exceeded q"},
		"a quota of another tool":         {config: quota(", tools: [other]"), stored: stored{used: 71}, want: "run"},
		"a quota in shadow":               {config: quota(", shadow: true"), stored: stored{used: 71}, want: "run (q:deny)"},
		"a quota that asks":               {config: quota(", over: ask"), stored: stored{used: 71}, want: "ask q"},
		"a wide grant does not lift it":   {config: quota(", over: ask"), stored: stored{used: 71, grant: wholeTool(nil)}, want: "ask q"},
		"unless it may leave a guard":     {config: quota(", over: ask"), stored: stored{used: 71, grant: wholeTool(func(g *tool.Grant) { g.Reach.LeaveGuard = true })}, want: "run q"},
		"a quota that cannot be read":     {config: quota(""), stored: stored{fault: away}, want: "journal_unavailable q"},
		"an amount that cannot be had":    {config: quota(""), call: func(c *gate.Candidate) { c.Arguments = []byte("{}") }, want: "quota_amount_invalid q"},
		"flow in a clean session":         {config: "flow: {mode: ask}", want: "run"},
		"flow in an exposed one":          {config: "flow: {mode: ask}", stored: stored{exposed: true}, want: "ask flow"},
		"flow with the user's word":       {config: "flow: {mode: ask, trust_user_text: true}", stored: stored{exposed: true, said: "Pay ann@example.com"}, want: "run"},
		"flow in shadow":                  {config: "flow: {mode: ask, shadow: true}", stored: stored{exposed: true}, want: "run (flow:ask)"},
		"a denial outlasts the rule":      {stored: stored{denied: true}, want: "approval_denied"},
		"a write whose denials are away":  {stored: stored{denied: true, fault: away}, want: "journal_unavailable"},
		"a resumed call has paid":         {config: quota(""), stored: stored{used: 100}, resumes: "first", want: "run"},
		"a resumed call has its approval": {config: asks, resumes: "first", want: "run policy.default"},
		"unless that has been revoked":    {config: asks, stored: stored{revoked: true}, resumes: "first", want: "ask policy.default"},

		"a grant":                         {config: asks, stored: stored{grant: wholeTool(nil)}, want: "run policy.default"},
		"a grant of another session":      {config: asks, stored: stored{grant: wholeTool(func(g *tool.Grant) { g.Session = "t" })}, want: "ask policy.default"},
		"a grant of an approver who left": {config: asks, stored: stored{grant: wholeTool(func(g *tool.Grant) { g.Approver = "bob" })}, want: "ask policy.default"},
	} {
		t.Run(name, func(t *testing.T) {
			call := payment(c.call)
			f, refusal := newGate(t, c.config, c.stored).Judge(t.Context(), call, c.resumes)
			got := []string{"run"}
			if refusal != nil {
				got[0] = refusal.Error.Code
			} else if f.MustAsk() {
				got[0] = "ask"
			}
			var record pb.Call
			f.Describe(call, &record)
			got = append(got, record.GetGatedBy()...)
			for _, d := range record.GetShadowDecisions() {
				got = append(got, "("+d.GetName()+":"+d.GetDecision()+")")
			}
			if got := strings.Join(got, " "); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestObjectionToAFurtherAttempt(t *testing.T) {
	granted := func(c *gate.Candidate) { c.Grant = wholeTool(nil) }
	once := wholeTool(func(g *tool.Grant) { g.Scope = tool.Once })
	for name, c := range map[string]struct {
		config  string
		stored  stored
		call    func(*gate.Candidate)
		objects bool
	}{
		"nothing has changed":           {},
		"it has paid":                   {config: "limits: {per_session: 0}"},
		"a new deny rule":               {config: denies, objects: true},
		"a new rule that asks":          {config: asks, objects: true},
		"its grant stands":              {config: asks, call: granted},
		"its grant is revoked":          {config: asks, call: granted, stored: stored{revoked: true}, objects: true},
		"another grant lasts":           {config: asks, stored: stored{grant: wholeTool(nil)}},
		"another is for one other call": {config: asks, stored: stored{grant: once}, objects: true},
	} {
		if why := newGate(t, c.config, c.stored).Objection(t.Context(), payment(c.call)); (why != "") != c.objects {
			t.Errorf("%s: the objection is %q", name, why)
		}
	}
}
