package interceptor

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"strconv"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/catalog"
	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/decide/gate"
	"github.com/toolsidecar/toolsidecar/internal/decide/limit"
	"github.com/toolsidecar/toolsidecar/internal/store"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// A decider says what is to become of a call. Nothing that it is given can change anything, so a call may be
// decided any number of times, and CheckTool only has to leave the plan alone.
type decider struct {
	catalog  *catalog.Catalog
	store    *store.View
	settings *Settings
	gate     *gate.Gate
	looping  func(lane string, call uint64, most tool.Limit, now time.Time) *limit.Loop
	now      func() time.Time
	log      *slog.Logger
}

// A step is what a plan says to do. The zero value refuses.
type step int

const (
	// refuse gives the plan's refusal.
	refuse step = iota
	// followEarlier answers with the result of the verdict's cause, or waits for that.
	followEarlier
	// ask puts the plan's question to the operator.
	ask
	// open runs the calls in an envelope.
	open
	// proceed runs the call, and spends what the plan says.
	proceed
)

// A plan is a step, with what each stage found on the way to it. A stage that was not reached has left its zero value.
type plan struct {
	step    step
	refusal *tool.Result
	run     *run
	decider *decider

	*reading
	repeat   effect.Repeat
	findings gate.Findings
}

func (d *decider) newPlan(r *run, read *reading, refusal *tool.Result) *plan {
	return &plan{run: r, decider: d, reading: read, refusal: refusal}
}

func refusedBy(stage string, e *tool.Error) *tool.Result { return from(stage, tool.Refuse(e)) }

// from stamps a failure with the stage that it came from. The result may be nil.
func from(stage string, result *tool.Result) *tool.Result {
	if result != nil && result.Error != nil && result.Error.Stage == "" {
		result.Error.Stage = stage
	}
	return result
}

// decide is the stages that spend nothing.
func (d *decider) decide(ctx context.Context, r *run) *plan {
	read, refusal := d.read(ctx, r)
	// loop comes before the refusals of resolve and arguments, so an invented name counts as a repeat.
	if loop := d.loop(ctx, r, read); loop != nil {
		refusal = refusedBy("loop", loop)
	}
	p := d.newPlan(r, read, refusal)
	switch {
	case refusal != nil:
	case r.envelope != nil:
		p.step = open // It is not itself gated or charged: each child is.
	default:
		p = d.judge(ctx, r, read)
	}
	if p.step == proceed || p.step == followEarlier {
		return p
	}
	// A call that has started under its key has that result, whatever would be said of it now. It may be this
	// call's twin that has used up its grant or its budget.
	return cmp.Or(d.byKey(ctx, r, read), p)
}

// judge is the stages that go by what a call means.
func (d *decider) judge(ctx context.Context, r *run, read *reading) *plan {
	p := d.newPlan(r, read, nil)
	// effects comes after repair, which makes two spellings one call, and before the gate, so that nobody is
	// asked about a repeat.
	p.repeat, p.refusal = d.effects(ctx, r, read)
	if p.refusal != nil {
		return p
	}
	if !p.repeat.MayRun() {
		p.step = followEarlier
		return p
	}
	p.findings, p.refusal = d.gate.Judge(ctx, &read.Candidate, p.repeat.Resumes())
	switch edit := p.findings.Edit(&read.Candidate, cmp.Or(p.repeat.Call.Asked, p.repeat.Call.Identity)); {
	case p.refusal != nil:
		from("gate", p.refusal)
	case p.findings.MustAsk():
		p.step = ask
	case edit != nil:
		return d.judgeEdited(ctx, p, edit)
	default:
		p.step = proceed
	}
	return p
}

// judgeEdited reads and judges the call that an approver's edit makes of the plan's.
func (d *decider) judgeEdited(ctx context.Context, p *plan, edit *approval.Edit) *plan {
	read, grant := p.run.unread(), edit.Grants[0]
	read.setTool(p.entry, append(slices.Clip(p.repairs), tool.Repair{Kind: "approver_edit", Detail: grant.DecidedBy + " edited the arguments before approving the call"}))
	read.Edit, read.Arguments = edit, approval.Merge(p.Arguments, []byte(grant.Patch))
	if err := read.setArguments(string(read.Arguments), false); err != nil {
		return d.newPlan(p.run, read, refusedBy("arguments", err))
	}
	if err := d.gate.CheckEdit(&read.Candidate); err != nil {
		return d.newPlan(p.run, read, refusedBy("gate", err))
	}
	return d.judge(ctx, p.run, read)
}

// objection says why a call that has been admitted may make no further attempt, or returns "".
func (d *decider) objection(ctx context.Context, admitted *reading) string {
	exact := tool.Request{Name: admitted.Spec.Name, Session: admitted.Session}
	// A tool whose source is away for the moment is left to the attempt.
	if _, _, err := d.catalog.Resolve(ctx, &exact, false); err != nil && !tool.Transient(err.Category) {
		return "The tool is no longer available."
	}
	return d.gate.Objection(ctx, &admitted.Candidate)
}

// streak gives the lane in which the call's repeats are counted, and what is the same for them.
func streak(r *run, read *reading) (lane string, call uint64) {
	lane, name := read.Session.ID, read.Name
	if r.nested() {
		lane += "\x00" + string(r.madeBy) // Or a tool's calls would break its own streak.
	}
	if read.Spec != nil {
		name = read.Spec.Name
	}
	return lane, limit.Hash(name, read.Identity(), strconv.FormatBool(read.CutOff))
}

// loop stops a call, or a cycle of calls, with unchanged outcomes from repeating for ever.
func (d *decider) loop(ctx context.Context, r *run, read *reading) *tool.Error {
	lane, call := streak(r, read)
	if loop := d.looping(lane, call, d.settings.Limits.Repeats, d.now()); loop != nil && ctx.Err() == nil {
		return loop.Refusal()
	}
	return nil
}
