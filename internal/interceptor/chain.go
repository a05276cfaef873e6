// Package interceptor is the one way to a tool: the stages that every call passes, from whichever
// entrance it comes.
package interceptor

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/catalog"
	"github.com/toolsidecar/toolsidecar/internal/decide/breaker"
	"github.com/toolsidecar/toolsidecar/internal/decide/limit"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/store"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// A handler takes a call to its result, which is never nil.
type handler func(context.Context, *pass) *tool.Result

// A stage is one step of the chain. It returns a result, or calls next.
type stage struct {
	name string
	run  func(ctx context.Context, p *pass, next handler) *tool.Result
}

// around holds the stages that see every result, whichever stage gave it.
func (c *Chain) around() []stage {
	return []stage{
		{"journal", c.journal}, // outermost, so refusals are recorded too
		{"present", c.present}, // inside journal, so what is replayed is what the model was given
	}
}

// decide holds the stages that spend nothing. They may run many times for one call, and they alone
// run for CheckTool and policy tests.
func (c *Chain) decide() []stage {
	return []stage{
		{"loop", c.loop}, // before resolve, so an invented name counts as a repeat
		{"resolve", c.resolve},
		{"arguments", c.arguments},
		{"effects", c.effects}, // after repair, which makes two spellings one call; before the gate, so nobody is asked about a repeat
		{"gate", c.gate},
	}
}

// reading holds the stages of decide that only find out which call a model means.
func (c *Chain) reading() []stage { return []stage{{"resolve", c.resolve}, {"arguments", c.arguments}} }

// act holds the stages of a call that is going to run.
func (c *Chain) act() []stage {
	return []stage{
		{"admit", c.admit}, // after every refusal, so only a dispatch spends anything
		{"retry", c.retry}, // innermost, so a call spends once, and a refusal is never retried
	}
}

// An Observer watches a call, for telemetry. It returns the context for the call, and a function
// that is given the call's record and its tool, which is nil if none was resolved.
type Observer func(context.Context) (context.Context, func(journal.Record, *tool.Spec))

// Options is what a Chain needs.
type Options struct {
	Catalog *catalog.Catalog
	Store   *store.Store
	Secrets *secret.Set
	// Workspace is the Root of a call that has no other.
	Workspace string
	// Now and After are the clock. After's channel is closed when the time has passed, unless stop is called first.
	Now   func() time.Time
	After func(time.Duration) (passed <-chan struct{}, stop func())
	Log   *slog.Logger
	// Observers stand outermost first.
	Observers []Observer
}

// Chain is safe for concurrent use.
type Chain struct {
	Options
	settings atomic.Pointer[Settings]
	// These are the linked stages.
	forCall, forEnvelope, forDryRun, forReading, forTurningAway handler

	gateChecks []check

	running  registry
	breakers breaker.Set
	sessions limit.Sessions
	flawed   flawedTools
	inFlight atomic.Int64
	memory   memory
}

// New links the stages.
func New(o Options, s Settings) *Chain {
	c := &Chain{Options: o}
	c.running.draining = make(chan struct{})
	c.memory.turningAway = make(chan struct{}, maxTurningAway)
	c.flawed.warned = map[string]bool{}
	c.Reload(s)
	c.gateChecks = c.checks()
	c.forCall = c.link(slices.Concat(c.around(), c.decide(), c.act()), dispatch)
	// An envelope is not itself resolved, gated or charged: each child is.
	c.forEnvelope = c.link(append(c.around(), stage{"loop", c.loop}), c.runEnvelope)
	c.forTurningAway = c.link(c.around(), c.noMemory)
	wouldRun := func(context.Context, *pass) *tool.Result {
		return &tool.Result{Status: tool.OK, Output: tool.Output{Text: "The call would run."}}
	}
	c.forDryRun = c.link(c.decide(), wouldRun)
	c.forReading = c.link(c.reading(), wouldRun)
	return c
}

// Reload gives new settings to the passes that start from now on.
func (c *Chain) Reload(s Settings) { c.settings.Store(&s) }

// link joins stages into a handler. It stamps each failure with the stage that it came from, and
// turns a stage's panic into a result, so that the stages around it still do their part.
func (c *Chain) link(stages []stage, last handler) handler {
	for _, s := range slices.Backward(stages) {
		next := last
		last = func(ctx context.Context, p *pass) (result *tool.Result) {
			defer func() {
				if cause := recover(); cause != nil {
					result = c.panicked(ctx, p.latest, cause)
				}
				if result.Error != nil && result.Error.Stage == "" {
					result.Error.Stage = s.name
				}
			}()
			return s.run(ctx, p, next)
		}
	}
	return last
}

// Run takes a call through the chain. It returns when the call has its result, which for a keyed
// call that was dispatched may be long after ctx has ended.
func (c *Chain) Run(ctx context.Context, request tool.Request) *tool.Result {
	release, ok := c.roomToParse(ctx, limit.ValuesCost(request.RawArguments))
	if !ok && c.keyMayHaveRun(ctx, &request) {
		result := c.noMemory(ctx, nil)
		result.Fault = ErrBusy
		return result
	}
	if !ok {
		return c.turnAway(ctx, request)
	}
	defer release()
	r := c.newRun(request, nil)
	r.envelope = c.open(&request)
	return c.start(ctx, r)
}

// Sessions is the number of sessions that have state in memory.
func (c *Chain) Sessions() int { return c.sessions.Len() }
