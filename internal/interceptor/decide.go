package interceptor

import (
	"cmp"
	"context"
	"log/slog"
	"strconv"
	"sync"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/catalog"
	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/decide/breaker"
	"github.com/toolsidecar/toolsidecar/internal/decide/limit"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
	"github.com/toolsidecar/toolsidecar/internal/store"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// maxNesting is how deep calls may invoke calls.
const maxNesting = 8

// A decider says what is to become of a call. Nothing that it is given can change anything, so a call may be
// decided any number of times, and CheckTool only has to leave the plan alone.
type decider struct {
	catalog  *catalog.Catalog
	store    *store.View
	settings *Settings
	sessions interface {
		Looping(lane string, call uint64, most tool.Limit, now time.Time) *limit.Loop
		CheckRate(session string, limits limit.Settings, now time.Time) *limit.Excess
	}
	breakers interface {
		Check(upstream string, settings breaker.Settings, now time.Time) *breaker.Open
	}
	workspace string
	now       func() time.Time
	log       *slog.Logger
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
	repeat   repeat
	findings findings
	consent  consent
}

func (d *decider) newPlan(r *run, read *reading, refusal *tool.Result) *plan {
	return &plan{run: r, decider: d, reading: read, refusal: refusal}
}

// A reading is which call a model means.
type reading struct {
	tool.Call
	secrets *secret.Masker
	// guessed is made by guessing, when it is first needed.
	guessed *secret.Masker
	// opened says that the call is an envelope whose children read its arguments.
	opened bool
	// entry is nil if no tool was found, and Arguments if they could not be read.
	entry   *catalog.Entry
	repairs []tool.Repair
	// identity is the same for every spelling of the arguments.
	identity func() string
	// edit is set once an approver's edit has taken the place of the model's arguments.
	edit *approval.Edit
}

func (r *run) unread() *reading {
	return &reading{Call: r.call, secrets: r.secrets, identity: r.canonical}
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
	if !p.repeat.mayRun() {
		p.step = followEarlier
		return p
	}
	var refusal *tool.Error
	if p.findings, refusal = d.gate(ctx, r, read, p.repeat); refusal != nil {
		p.refusal = refusedBy("gate", refusal)
		return p
	}
	// Approval comes last, so that nobody is asked about a call that would be refused anyway.
	p.consent, p.refusal = d.approve(ctx, read, p.findings)
	switch grant := p.consent.grant; {
	case p.refusal != nil:
		from("gate", p.refusal)
	case grant == nil && len(p.findings.reasons) > 0:
		p.step = ask
	case grant != nil && grant.Patch != "" && !read.edit.RestsOn(grant):
		edited, refusal := p.edited()
		if refusal != nil {
			return d.newPlan(r, edited, refusal)
		}
		return d.judge(ctx, r, edited)
	default:
		p.step = proceed
	}
	return p
}

// read is the stages resolve and arguments. It gives as much of a reading as it got to.
func (d *decider) read(ctx context.Context, r *run) (*reading, *tool.Result) {
	read := r.unread()
	switch {
	case r.envelope != nil:
		read.Spec, read.opened = envelopeSpec, r.envelope.Fault == nil
		if fault := r.envelope.Fault; fault != nil {
			return read, refusedBy("envelope", tool.AsError(fault))
		}
		return read, nil
	case ctx.Err() != nil:
		return read, from("resolve", tool.SkipEnded(ctx))
	}
	if err := d.resolve(ctx, r, read); err != nil {
		return read, refusedBy("resolve", err)
	}
	read.entry.WarnOfFlaws(ctx, d.log)
	if err := read.setArguments(read.RawArguments, d.settings.Repair); err != nil {
		return read, refusedBy("arguments", err)
	}
	return read, nil
}

// resolve finds the tool among those in scope.
func (d *decider) resolve(ctx context.Context, r *run, read *reading) *tool.Error {
	if r.depth > maxNesting {
		return tool.Errorf(tool.ResourceExhausted, tool.CodeNestingTooDeep, "Calls may be nested %d deep, so this one did not run.", maxNesting)
	}
	read.Session.Waits = catalog.MayMeanWaitCall(read.Name) && d.store.Claims.HasYielded(ctx, read.Session.ID)
	entry, repairs, err := d.catalog.Resolve(ctx, &read.Request, d.settings.Repair)
	if err == nil {
		read.entry, read.Spec, read.repairs = entry, &entry.Spec, repairs
	}
	if read.CutOff {
		return arguments.CutOff() // Also where the name means nothing, since that may be where it was cut.
	}
	return err
}

// setArguments repairs and validates a text, and lets the tool say what it needs. Later stages and the tool
// see only the value that it sets.
func (read *reading) setArguments(raw string, repair bool) *tool.Error {
	value, repairs, refusal := read.entry.Read(raw, repair)
	if refusal != nil {
		return refusal
	}
	read.Arguments, read.repairs = value, append(read.repairs, repairs...)
	read.identity = sync.OnceValue(func() string { return read.entry.Schema.Identity(value, read.Spec.Cosmetic) })
	if inspector, ok := read.entry.Tool.(tool.Inspector); ok {
		traits, err := inspector.Inspect(&read.Call)
		if err != nil {
			return tool.AsError(err)
		}
		read.Traits = traits
	}
	if read.MayWrite() && read.Traits.Meaning.Paths == nil { // A file tool knows what it would replace.
		return secret.RefuseMask(value)
	}
	return nil
}

func (read *reading) oldIdentities() []string {
	return read.entry.Schema.OldIdentities(read.Arguments, read.Spec.Cosmetic)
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
	return lane, limit.Hash(name, read.identity(), strconv.FormatBool(read.CutOff))
}

// loop stops a call, or a cycle of calls, with unchanged outcomes from repeating for ever.
func (d *decider) loop(ctx context.Context, r *run, read *reading) *tool.Error {
	lane, call := streak(r, read)
	if loop := d.sessions.Looping(lane, call, d.settings.Limits.Repeats, d.now()); loop != nil && ctx.Err() == nil {
		return loop.Refusal()
	}
	return nil
}
