package interceptor

import (
	"cmp"
	"context"
	"math"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/catalog"
	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
	"github.com/toolsidecar/toolsidecar/internal/parse/envelope"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// maxNesting is how deep calls may invoke calls.
const maxNesting = 8

// A run is one call from its arrival to its result. It holds what is the same in every pass.
type run struct {
	// call is what a tool will be told, less what a pass works out.
	call  tool.Call
	start time.Time
	// deadline is when the caller stops listening, or zero.
	deadline time.Time
	// dry says that the call is only checked.
	dry bool
	// unseen says that the sidecar makes the call for itself, and no model is given its result.
	unseen bool
	// turnedAway says that there is no memory to read the call.
	turnedAway bool
	// envelope is set if the call holds others.
	envelope *envelope.Envelope
	secrets  *secret.Scope
	claim    journal.Claim
	intent   journal.Intent
	// canonical gives the model's argument text in canonical form.
	canonical func() string
	// detach stops the caller's leaving from cancelling the call. It is nil for a nested call.
	detach func() bool

	depth int
	// madeBy is the call of the tool that made this one, or its envelope. Such a call is nested.
	madeBy tool.ExecutionID
	// children counts the calls under this one, and childWrote says that one may have written.
	children   atomic.Int64
	childWrote atomic.Bool

	// replacements counts the escalations that were replaced while the call waited for them.
	replacements int

	latest *pass
}

// A pass is one trip of a run through the chain. A call that has waited for approval, or lost a race,
// gets a new one, so that nothing decided earlier can outlive its reasons.
type pass struct {
	*run
	tool.Call
	settings *Settings
	entry    *catalog.Entry
	repairs  []tool.Repair
	// reasons say why the call needs approval.
	reasons []string
	// gatedBy names what asks or refuses, and shadows what would have.
	gatedBy []string
	shadows []policy.Shadow
	// guarded says that only a grant which could lift a guard lets the call run, and overQuotas which
	// quotas that grant must have been given in view of.
	guarded    bool
	overQuotas string
	// edit is set once an approver's edit has taken the place of the model's arguments.
	edit *edit
	// assumedApproved stands in for a grant where a call is only assumed to have run.
	assumedApproved bool
	// unvouched holds the values for which flow asks.
	unvouched []string
	// spend is what admit is to take, beside the key, the budgets and the grant.
	spend journal.Spend
	// answeredBy is an earlier call whose result is this one's too.
	answeredBy *pb.Call
	dispatches []tool.Dispatch
	// guessed is made by guessing, when it is first needed.
	guessed *secret.Scope
	// whole is the output, where the result holds only a part of it.
	whole string
	// wholeIsCut says that the output was too large even for that.
	wholeIsCut bool
	// recorded is the call as the journal was given it at its end.
	recorded journal.Record
	// outdated says that the pass's result is dropped, and another pass follows.
	outdated bool
}

func (c *Chain) newRun(request tool.Request, parent *run) *run {
	r := &run{start: c.Now(), secrets: c.Secrets.With(request.Session.Credentials).Scope()}
	r.call = tool.Call{Request: request, ExecutionID: tool.ExecutionID(uuid.Must(uuid.NewV7()).String())}
	if parent != nil {
		r.call.Parent, r.depth, r.madeBy = parent.call.ExecutionID, parent.depth+1, parent.madeBy
		r.secrets, r.claim.RootDigest = parent.secrets.Child(), parent.claim.RootDigest
	}
	r.intent = c.Store.Journal.Arrive(r.call.ExecutionID)
	r.canonical = sync.OnceValue(func() string { return arguments.Canonical(r.call.RawArguments) })
	r.call.Root = cmp.Or(request.Root, c.Workspace)
	r.call.Session.ID = cmp.Or(request.Session.ID, tool.DefaultSession)
	r.call.Secrets = r.secrets
	r.call.Invoke = func(ctx context.Context, child tool.Child) *tool.Result { return c.invoke(ctx, r, child) }
	progress := request.Progress
	r.call.Progress = func(e tool.Event) {
		if progress != nil {
			e.Text = secret.Text(r.secrets, e.Text).Value()
			progress(e)
		}
	}
	return r
}

func (c *Chain) newPass(r *run) *pass {
	r.latest = &pass{run: r, Call: r.call, settings: c.settings.Load()}
	return r.latest
}

// again ends a pass, since what it has decided may no longer hold.
func (p *pass) again() *tool.Result {
	p.outdated = true
	return tool.Skip("again", "it is to be decided again.")
}

func (r *run) nested() bool { return r.madeBy != "" }

// timeLeft is how long the call can go on and still reach its caller.
func (r *run) timeLeft() time.Duration {
	if r.deadline.IsZero() {
		return math.MaxInt64
	}
	left := time.Until(r.deadline)
	return left - min(replyMargin, left/10)
}

// start runs a call under a context that Interrupt and Stop can cancel, and that a keyed call can
// keep when its caller leaves. A call that a tool made lives and ends with that tool's.
func (c *Chain) start(caller context.Context, r *run) *tool.Result {
	if deadline, ok := caller.Deadline(); ok {
		r.deadline = deadline
	}
	if r.nested() {
		return c.observe(caller, r, c.Observers)
	}
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(caller))
	defer cancel(nil)
	leave := func() { cancel(context.Cause(caller)) }
	if caller.Err() != nil {
		leave()
	}
	r.detach = context.AfterFunc(caller, leave)
	defer r.detach()
	defer c.running.add(r.call.Session.ID, r.call.Key.Name, cancel)()
	return c.observe(ctx, r, c.Observers)
}

// observe takes a run through the stages, inside the observers.
func (c *Chain) observe(ctx context.Context, r *run, observers []Observer) *tool.Result {
	if len(observers) == 0 {
		stages := c.forCall
		if r.envelope != nil {
			stages = c.forEnvelope
		} else if r.turnedAway {
			stages = c.forTurningAway
		}
		return stages(r.secrets.ForLogs(ctx), c.newPass(r))
	}
	ctx, ended := observers[0](ctx)
	result := c.observe(ctx, r, observers[1:])
	p := r.latest
	if p.recorded.Value() == nil {
		p.recorded = p.record(result)
	}
	ended(p.recorded, p.Spec)
	return result
}

func (c *Chain) invoke(ctx context.Context, parent *run, child tool.Child) *tool.Result {
	above := &parent.call
	request := tool.Request{
		Name:         child.Name,
		RawArguments: child.RawArguments,
		ID:           child.ID,
		CutOff:       child.CutOff,
		Key:          above.Key.Child(strconv.FormatInt(parent.children.Add(1)-1, 10)),
		Session:      above.Session,
		ApprovalWait: child.ApprovalWait,
		Root:         cmp.Or(child.Root, above.Root),
		Budget:       cmp.Or(child.Budget, above.Budget),
		Progress:     child.Progress,
	}
	if child.Only != nil {
		request.Session = above.Session.Narrow(child.Only)
	}
	if child.Root != "" {
		request.Session.ToolHost = "" // A caller's own write_file knows nothing of the root.
	}
	r := c.newRun(request, parent)
	r.madeBy, r.envelope = above.ExecutionID, c.open(&request)
	defer parent.adopt(r)
	return c.start(ctx, r)
}

// adopt notes what a child that has ended may have done.
func (r *run) adopt(child *run) {
	if p := child.latest; len(p.dispatches) > 0 && p.MayWrite() || child.childWrote.Load() {
		r.childWrote.Store(true)
	}
}
