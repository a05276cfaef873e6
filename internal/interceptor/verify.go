package interceptor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"strings"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/catalog"
	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

const (
	// verifyPatience is how long a caller is kept waiting for a verifying tool.
	verifyPatience = 10 * time.Second
	// A check that tells nothing is made again after a wait that doubles between these two.
	firstRecheck, lastRecheck = time.Second, time.Hour
)

// Resolve records what became of a call whose outcome was unknown. It runs nothing.
func (c *Chain) Resolve(ctx context.Context, id tool.ExecutionID, r *pb.Resolution) (*pb.Call, error) {
	r.DecidedBy, r.DecideTime = cmp.Or(r.GetDecidedBy(), "operator"), wire.Time(c.Now())
	call, err := c.Store.Journal.Resolve(ctx, id, secret.Message(c.Secrets.Scope(), r))
	if err == nil {
		c.Log.InfoContext(ctx, "an unknown outcome was settled", "execution_id", id, "outcome", r.GetOutcome().String(), "by", r.GetDecidedBy(), "reason", r.GetReason())
	}
	return call, err
}

// verified gives a call that has just ended as unknown the result that its verifying tool finds, if
// there is one and time allows.
func (c *Chain) verified(ctx context.Context, p *pass, result *tool.Result) *tool.Result {
	if result.Status != tool.OutcomeUnknown || len(p.dispatches) == 0 || !c.verifyNow(ctx, p, p.recorded.Value()) {
		return result
	}
	call, err := c.Store.Journal.Call(ctx, p.ExecutionID)
	if err != nil {
		return result
	}
	result.Resolve(call.GetResolution().GetOutcome(), call.GetResolution().GetText())
	if result.Status == tool.OK {
		_ = c.Store.Journal.Told(ctx, p.ExecutionID, p.Session.ID) // Else other calls stay held for a while.
	}
	return result
}

// verifyNow tries to settle an unknown call while p's caller waits, and reports whether it is settled.
func (c *Chain) verifyNow(ctx context.Context, p *pass, call *pb.Call) bool {
	if p.dry {
		return false
	}
	ctx, cancel := p.verifyContext(ctx)
	defer cancel()
	settled, _ := c.verify(ctx, call, p.verifySession(call))
	return settled
}

// verifyContext bounds a check for which p's caller waits.
func (p *pass) verifyContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, min(verifyPatience, p.timeLeft()/2))
}

// verifySession is the session of a recorded call, with what p's caller can add to it.
func (p *pass) verifySession(call *pb.Call) tool.Session {
	session := wire.SessionOf(call)
	session.ToolHost = p.Session.ToolHost // The host of that call may have died with it.
	if session.ID == p.Session.ID && session.Principal == p.Session.Principal {
		session.Credentials = p.Session.Credentials // The record has none.
	}
	return session
}

// verify asks the tool that the operator named whether a call took effect, and settles the call if
// the answer can be believed. Otherwise it gives the time from which it could be, if that is known.
func (c *Chain) verify(ctx context.Context, call *pb.Call, session tool.Session) (settled bool, retryAt time.Time) {
	name := call.GetResult().GetTool()
	v := c.Catalog.Override(name).Verify
	if v == nil || ctx.Err() != nil {
		return false, retryAt
	}
	unknown, err := c.Store.Journal.Unknown(ctx, idOf(call))
	if err != nil || unknown.Outcome != tool.Unresolved {
		return err == nil, retryAt
	}
	// Both are taken before the tool is asked, since the call may act while that one answers.
	asked, lingers := c.Now(), c.lingers(ctx, call)
	applied, err := c.askVerifier(ctx, v, call, session)
	if err != nil {
		c.Log.WarnContext(ctx, "an unknown outcome could not be verified", "execution_id", idOf(call), "tool", name, "error", err)
		return false, retryAt
	}
	resolution := &pb.Resolution{Outcome: tool.Applied, DecidedBy: "verify", Reason: v.Tool + " found its effect."}
	if !applied {
		if from := v.TrustsNoFrom(call, unknown.Since); lingers || asked.Before(from) {
			return false, from
		}
		resolution.Outcome, resolution.Reason = tool.NotApplied, v.Tool+" found no effect, after the call could last have been running."
	}
	_, err = c.Resolve(context.WithoutCancel(ctx), idOf(call), resolution)
	return err == nil || errors.Is(err, journal.ErrNotUnknown), retryAt
}

// entryOf returns the tool of a recorded call, or nil if that is not there now.
func (c *Chain) entryOf(ctx context.Context, call *pb.Call) *catalog.Entry {
	entry, _, _ := c.Catalog.Resolve(ctx, &tool.Request{Name: call.GetResult().GetTool(), Session: wire.SessionOf(call)}, false)
	return entry
}

// lingers reports whether the call's tool knows that an attempt is still running.
func (c *Chain) lingers(ctx context.Context, call *pb.Call) bool {
	entry := c.entryOf(ctx, call)
	if entry == nil {
		return false
	}
	lingerer, ok := entry.Tool.(tool.Lingerer)
	return ok && lingerer.Lingers(idOf(call))
}

// askVerifier runs the verifying tool through the chain. Planning mode keeps it to a read. It is not
// held to the scope or the budgets of the session, since the operator chose it and no model did.
func (c *Chain) askVerifier(ctx context.Context, v *effect.Verify, call *pb.Call, session tool.Session) (applied bool, err error) {
	facts := policy.Facts{Input: policy.Input{Tool: call.GetResult().GetTool(), Session: new(session)}, EffectID: call.GetEffectId()}
	schema := anyArguments
	if entry := c.entryOf(ctx, call); entry != nil {
		schema = entry.Schema
	}
	facts.Args = func() map[string]any {
		args := schema.WithDefaults([]byte(call.GetArguments()))
		// An expression that needs a redacted argument must fail, since it would compare as different.
		maps.DeleteFunc(args, func(_ string, value any) bool { return strings.Contains(fmt.Sprint(value), secret.Mask) })
		return args
	}
	question, err := v.Question(facts)
	if err != nil {
		return false, err
	}
	if strings.Contains(question, secret.Mask) {
		return false, errors.New("verify.arguments needs a value that was redacted")
	}
	session.Planning, session.Turn = true, ""
	if !c.Catalog.HasHost(session.ToolHost) {
		session.ToolHost = ""
	}
	r := c.newRun(tool.Request{Name: v.Tool, RawArguments: question, Session: session, Budget: &tool.Budget{Name: "verify", Calls: math.MaxInt32}}, nil)
	r.call.Parent, r.madeBy, r.unseen = idOf(call), r.call.ExecutionID, true
	result := c.start(ctx, r)
	if result.Status != tool.OK {
		return false, errors.New(result.Text)
	}
	// The effect may stand in the part that a model would not be shown.
	if result.Truncated && len(result.JSON) == 0 {
		if result.JSONLeftOut || r.latest.wholeIsCut {
			return false, errors.New("the output is too large; have verify.arguments ask for less")
		}
		result.Text = r.latest.whole
	}
	return v.Answer(facts, result.Output)
}

var anyArguments = arguments.NewSchema([]byte(`{"type":"object"}`))

// VerifyUnknowns settles the unknown outcomes that nobody is waiting for, such as those of a crash,
// until ctx ends.
func (c *Chain) VerifyUnknowns(ctx context.Context) {
	tick := time.NewTicker(firstRecheck / 2)
	defer tick.Stop()
	var rechecks map[tool.ExecutionID]recheck
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
			rechecks = c.verifyDue(ctx, rechecks)
		}
	}
}

// A recheck is when an unknown call is next verified, and how long the wait before that was.
type recheck struct {
	at   time.Time
	wait time.Duration
}

func (c *Chain) verifyDue(ctx context.Context, before map[tool.ExecutionID]recheck) map[tool.ExecutionID]recheck {
	if !c.Catalog.Verifies() {
		return nil
	}
	after := map[tool.ExecutionID]recheck{}
	var due []tool.ExecutionID
	_ = c.Store.Journal.Unresolved(ctx, func(id tool.ExecutionID, name string) bool { // The next tick tries again.
		after[id] = before[id]
		if !c.Now().Before(before[id].at) && c.Catalog.Override(name).Verify != nil {
			due = append(due, id)
		}
		return true
	})
	for _, id := range due {
		call, err := c.Store.Journal.Call(ctx, id)
		if err != nil {
			break
		}
		bounded, cancel := context.WithTimeout(ctx, tool.DefaultTimeout)
		_, retryAt := c.verify(bounded, call, wire.SessionOf(call))
		cancel()
		next := recheck{wait: min(max(2*after[id].wait, firstRecheck), lastRecheck)}
		next.at = c.Now().Add(next.wait)
		if retryAt.After(c.Now()) && retryAt.Before(next.at) {
			next.at = retryAt
		}
		after[id] = next
	}
	return after
}
