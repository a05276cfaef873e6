package interceptor

import (
	"cmp"
	"context"
	"errors"
	"math"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
	"github.com/toolsidecar/toolsidecar/internal/parse/envelope"
	"github.com/toolsidecar/toolsidecar/internal/store/claims"
	"github.com/toolsidecar/toolsidecar/internal/store/inflight"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// replyMargin is how long before the caller's deadline a wait ends, so that the result arrives.
const replyMargin = 50 * time.Millisecond

// A run is one call from its arrival to its result. It holds what is the same however often the call is decided.
type run struct {
	// call is what a tool will be told, less what deciding works out.
	call  tool.Call
	start time.Time
	// deadline is when the caller stops listening, or zero.
	deadline time.Time
	// envelope is set if the call holds others.
	envelope *envelope.Envelope
	secrets  *secret.Masker
	key      effect.Key
	// canonical gives the model's argument text in canonical form.
	canonical func() string
	intent    *journal.Intent
	receipt   *claims.Receipt
	// detach stops the caller's leaving from cancelling the call. It is nil for a nested call.
	detach func() bool
	// yield answers the caller ahead of the call's end, and answered says that it has. It is nil unless the caller has asked for that.
	yield    func(*tool.Result)
	answered atomic.Bool

	// above is the call that this one stands under, and depth the number of such.
	above *run
	depth int
	// madeBy is the call of the tool that made this one, or its envelope. Such a call is nested.
	madeBy tool.ExecutionID
	// script is the one that made the call, and group holds the calls that ask for approval together with it.
	script *script
	group  *group
	// own says that the sidecar makes the call for itself: it spends nothing of a user's, and no model sees it.
	own bool
	// children counts the calls under this one, and childWrote says that one may have written.
	children   atomic.Int64
	childWrote atomic.Bool

	waited
}

// waited is what a run has learned by waiting, which the store cannot tell the next decision.
type waited struct {
	// replacements counts the escalations that were replaced while the call waited for them.
	replacements int
	// twin says that the same call was running, and has succeeded.
	twin bool
	// effectAbsent says that the verifying tool has just found no effect of the same call.
	effectAbsent bool
}

func (c *Chain) newRun(request tool.Request, parent *run) *run {
	r := &run{start: c.Now(), secrets: c.Secrets.With(request.Session.Credentials).Masker()}
	r.call = tool.Call{Request: request, ExecutionID: tool.ExecutionID(uuid.Must(uuid.NewV7()).String())}
	r.call.Root = cmp.Or(request.Root, c.Workspace)
	r.call.Session.ID = cmp.Or(request.Session.ID, tool.DefaultSession)
	r.canonical = sync.OnceValue(func() string { return arguments.Canonical(request.RawArguments) })
	if !request.Key.IsZero() {
		r.key = c.view.Names.Keyed(&r.call.Request, r.canonical())
	}
	if parent != nil {
		r.call.Parent, r.depth, r.madeBy = parent.call.ExecutionID, parent.depth+1, parent.madeBy
		r.above, r.secrets, r.key.Root, r.receipt = parent, parent.secrets.Child(), parent.key.Root, parent.receipt
		if request.Scripted {
			r.script = parent.script
		}
	}
	r.intent = c.Store.Journal.Arrive(r.call.ExecutionID)
	r.call.Secrets = r.secrets
	r.call.Invoke = func(ctx context.Context, child tool.Child) *tool.Result { return c.invoke(ctx, r, child) }
	r.call.Progress = func(e tool.Event) {
		if request.Progress == nil && request.YieldAfter == 0 {
			return
		}
		e.Text = secret.Text(r.secrets, e.Text).Value()
		c.Store.InFlight.Report(r.call.ExecutionID, e.Text)
		if !r.answered.Load() && request.Progress != nil {
			request.Progress(e)
		}
	}
	return r
}

func (r *run) nested() bool { return r.madeBy != "" }

func (r *run) ancestors() (ids []tool.ExecutionID) {
	for above := r.above; above != nil; above = above.above {
		ids = append(ids, above.call.ExecutionID)
	}
	return ids
}

// timeLeft is how long the call can go on and still reach its caller.
func (r *run) timeLeft() time.Duration {
	if r.deadline.IsZero() {
		return math.MaxInt64
	}
	left := time.Until(r.deadline)
	return left - min(replyMargin, left/10)
}

// start runs a call under a context that an interrupt or a shutdown can cancel, and that a keyed call can
// keep when its caller leaves. A call that a tool made lives and ends with that tool's.
func (c *Chain) start(caller context.Context, r *run) *tool.Result {
	if deadline, ok := caller.Deadline(); ok {
		r.deadline = deadline
	}
	if r.nested() {
		return c.around(caller, r, c.carryOut)
	}
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(caller))
	leave := func() { cancel(context.Cause(caller)) }
	if caller.Err() != nil {
		leave()
	}
	r.detach = context.AfterFunc(caller, leave)
	remove := c.Store.InFlight.Add(&inflight.Work{Call: &r.call, Cancel: cancel, Start: r.start, Record: func() *pb.Call { return c.newOutcome(r).record(nil).Value() }})
	toItsEnd := func() *tool.Result {
		defer cancel(nil)
		defer r.detach()
		defer remove()
		return c.around(ctx, r, c.carryOut)
	}
	if r.call.YieldAfter == 0 || r.envelope != nil {
		return toItsEnd()
	}
	if r.call.YieldAfter < r.timeLeft() {
		r.deadline = time.Time{} // Its caller is answered in time in any case.
	}
	results := make(chan *tool.Result, 2)
	r.yield = func(running *tool.Result) { results <- running }
	go func() { results <- toItsEnd() }() // A shutdown waits for it.
	return <-results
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
	r.madeBy, r.envelope, r.receipt = above.ExecutionID, c.decider().open(&request), c.Store.Claims.Receipt(ctx)
	defer r.receipt.Close()
	return c.start(ctx, r)
}

// noteWrite tells the calls above this one that it may be about to write.
func (r *run) noteWrite() {
	for above := r.above; above != nil; above = above.above {
		above.childWrote.Store(true)
	}
}

// RunOwn runs a read that the operator chose and no model did, on behalf of an earlier call. It is held to the
// policy, but to no scope, limit or quota of the session. The output is whole.
func (c *Chain) RunOwn(ctx context.Context, request tool.Request, of tool.ExecutionID) (tool.Output, error) {
	request.Session.Planning = true
	r := c.newRun(request, nil)
	r.call.Parent, r.madeBy, r.own = of, r.call.ExecutionID, true
	var last *outcome
	result := c.around(ctx, r, func(ctx context.Context, o *outcome) { last = o; c.carryOut(ctx, o) })
	switch {
	case result.Status != tool.OK:
		return tool.Output{}, errors.New(result.Text)
	case !result.Truncated || len(result.JSON) > 0:
		return result.Output, nil
	case result.JSONLeftOut || last.whole.Cut:
		return tool.Output{}, errors.New("the output is too large; ask for less")
	}
	return tool.Output{Text: last.whole.Text}, nil
}
