// Package interceptor is the one way to a tool: the stages that every call passes, from whichever
// entrance it comes.
//
//	around:  journal → present                            (Chain.around)
//	decide:  loop → resolve → arguments → effects → gate  (decider.decide)
//	act:     admit → retry → the tool                     (Chain.act)
//
// A decider can only read, and returns a plan. The Chain carries that out.
package interceptor

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/catalog"
	"github.com/toolsidecar/toolsidecar/internal/decide/breaker"
	"github.com/toolsidecar/toolsidecar/internal/decide/gate"
	"github.com/toolsidecar/toolsidecar/internal/decide/limit"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/store"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// An Observer watches a call, for telemetry. It returns the context for the call, and a function
// that is given the call's record and its tool, which is nil if none was resolved.
type Observer func(context.Context) (context.Context, func(journal.Record, *tool.Spec))

// A Settler finds out what became of calls that are in doubt.
type Settler interface {
	// Verify tries to settle a call while a caller of the session waits, and reports whether it is settled.
	Verify(ctx context.Context, call *pb.Call, waiting *tool.Session) bool
	// FindEffect asks the call's verifying tool whether its effect is there now, and settles nothing.
	FindEffect(ctx context.Context, call *pb.Call, waiting *tool.Session) (bool, error)
	// Resumed settles the earlier calls with an identity and an effect id by the answer to a later one.
	Resumed(ctx context.Context, identity, effectID string, answer *tool.Result)
}

// Options is what a Chain needs.
type Options struct {
	Catalog *catalog.Catalog
	Store   *store.Store
	Secrets *secret.Set
	Settler Settler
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
	// Intake bounds the memory of large calls. An entrance reserves from it before it reads one.
	Intake *limit.Intake
	// Breakers and Sessions hold what is counted in memory.
	Breakers breaker.Set
	Sessions limit.Sessions

	// current decides by the settings in force.
	current atomic.Pointer[decider]
	view    *store.View
	// running counts the calls that limits.in_flight bounds.
	running atomic.Int64
}

// New makes a chain.
func New(o Options, s Settings) *Chain {
	c := &Chain{Options: o, view: o.Store.View()}
	c.Intake = limit.NewIntake(func() int { return c.Settings().Limits.InFlightMB })
	c.Reload(s)
	return c
}

// Reload gives new settings to the decisions that start from now on.
func (c *Chain) Reload(s Settings) {
	g := &gate.Gate{
		Settings: &s.Settings, Ledgers: c.view.Ledgers, Rates: &c.Sessions, Breakers: &c.Breakers, SomeReads: c.Catalog.SomeReads,
		Workspace: c.Workspace, Now: c.Now, Log: c.Log,
	}
	c.current.Store(&decider{catalog: c.Catalog, store: c.view, settings: &s, gate: g, looping: c.Sessions.Looping, now: c.Now, log: c.Log})
}

// Settings are those in force. They must not be changed.
func (c *Chain) Settings() *Settings { return c.decider().settings }

func (c *Chain) decider() *decider { return c.current.Load() }

// ErrBusy means that a call can be neither run nor refused now, since its key may have run already.
// It is safe to send again.
var ErrBusy = errors.New("the sidecar has no memory to spare for this call now; send it again")

// Run takes a call through the chain. It returns when the call has its result, which for a keyed
// call that was dispatched may be long after ctx has ended. The result counts as heard if ctx has not ended by then.
func (c *Chain) Run(ctx context.Context, request tool.Request) *tool.Result {
	release, ok := c.Intake.RoomToParse(ctx, request.RawArguments)
	if !ok {
		return c.turnAway(ctx, request)
	}
	defer release()
	r := c.newRun(request, nil)
	r.envelope, r.receipt = c.decider().open(&request), c.Store.Claims.Receipt(ctx)
	defer r.receipt.Close()
	return c.start(ctx, r)
}

// turnAway refuses and records a call that has found no memory, without reading its arguments.
func (c *Chain) turnAway(ctx context.Context, request tool.Request) *tool.Result {
	refusal := refusedBy("admit", c.Settings().Limits.NoMemory())
	// A refusal says that the tool never ran, which could be untrue of a key.
	if !request.Key.IsZero() && c.Store.Claims.KnowsKey(ctx, request.Session.ID, request.Key.Name) {
		refusal.Fault = ErrBusy
		return refusal
	}
	request.Key, request.RawArguments = tool.Key{}, "[the arguments of a call that found no memory are not kept]"
	r := c.newRun(request, nil)
	return c.around(ctx, r, func(_ context.Context, o *outcome) { o.result = refusal })
}

// Unary mounts the chain on ExecuteTool. It ends in the dispatch to the tool, so that RPC's own
// handler is never reached, and a server that lacks this interceptor runs nothing.
func (c *Chain) Unary(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	r, ok := req.(*pb.ExecuteToolRequest)
	if !ok {
		return handler(ctx, req)
	}
	result := c.Run(ctx, wire.WithCall(wire.FromOptions(r), r))
	if result.Fault != nil {
		return nil, result.Fault
	}
	return &pb.ExecuteToolResponse{Result: wire.Result(result), MaxTextBytes: int32(c.Settings().Output.MaxTextBytes)}, nil
}
