// Package interceptor is the one way to a tool: the list of stages that every call passes, from
// whichever entrance it comes.
package interceptor

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/toolsidecar/toolsidecar/internal/approval"
	"github.com/toolsidecar/toolsidecar/internal/catalog"
	"github.com/toolsidecar/toolsidecar/internal/limit"
	"github.com/toolsidecar/toolsidecar/internal/policy"
	"github.com/toolsidecar/toolsidecar/internal/secret"
	"github.com/toolsidecar/toolsidecar/internal/store"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

type (
	// A Handler takes a call to its result, which is never nil.
	Handler func(context.Context, *tool.Call) *tool.Result
	// A Stage is one step of the chain.
	Stage func(ctx context.Context, call *tool.Call, next Handler) *tool.Result
)

type namedStage struct {
	name string
	run  Stage
}

func (c *Chain) stages() []namedStage {
	return []namedStage{
		{"journal", c.journal},   // outermost, so refusals are recorded too
		{"present", c.present},   // inside journal, so only redacted text is stored
		{"loop", c.loop},         // before resolve, so an invented name counts as a repeat
		{"envelope", c.envelope}, // before resolve, so it opens whatever the scope; its children are checked
		{"resolve", c.resolve},
		{"arguments", c.arguments}, // before the gate, so policy judges what will run
		{"gate", c.gate},
		{"admit", c.admit}, // after every refusal, so only a dispatch spends anything
		{"retry", c.retry}, // innermost, so a refusal is never retried
	}
}

// maxNesting is how deep calls may invoke calls.
const maxNesting = 8

// Settings are the parts of the config that the chain reads for each call, and that may be reloaded.
type Settings struct {
	Limits   limit.Settings    `yaml:"limits"`
	Policy   policy.Policy     `yaml:"policy"`
	Approval approval.Settings `yaml:"approval"`
	Retry    tool.Retry        `yaml:"retry"`
	Breaker  BreakerSettings   `yaml:"breaker"`
	Output   OutputSettings    `yaml:"output"`
	// Repair lets faulty names and arguments with one faithful reading run.
	Repair bool `yaml:"repair"`
}

// Defaults returns the settings of an empty config.
func Defaults() Settings {
	return Settings{
		Limits:   limit.Defaults(),
		Approval: approval.Defaults(),
		Breaker:  BreakerSettings{Failures: 5, Cooldown: 10 * time.Second},
		Output:   OutputSettings{MaxTextBytes: 40 << 10},
		Repair:   true,
	}
}

// Options is what a Chain needs.
type Options struct {
	Catalog *catalog.Catalog
	Store   *store.Store
	Secrets *secret.Set
	// Workspace is the Root of a call that has no other.
	Workspace string
	Now       func() time.Time
	Log       *slog.Logger
	// Observers wrap the whole list, outermost first, for telemetry. They change nothing.
	Observers []Stage
}

// Chain is safe for concurrent use.
type Chain struct {
	Options
	settings atomic.Pointer[Settings]
	run      Handler
	check    Handler
	running  registry
	breakers breakers
	sessions limit.Sessions
	inFlight atomic.Int64
}

// New links the stages.
func New(o Options, s Settings) *Chain {
	c := &Chain{Options: o}
	c.running.draining = make(chan struct{})
	c.Reload(s)
	stages := c.stages()
	c.run = c.link(stages, dispatch)
	for _, observe := range slices.Backward(o.Observers) {
		next := c.run
		c.run = func(ctx context.Context, call *tool.Call) *tool.Result { return observe(ctx, call, next) }
	}
	changes := func(s namedStage) bool { return s.name == "journal" || s.name == "admit" || s.name == "retry" }
	c.check = c.link(slices.DeleteFunc(stages, changes), func(context.Context, *tool.Call) *tool.Result {
		return &tool.Result{Status: tool.OK, Output: tool.Output{Text: "The call would run."}}
	})
	return c
}

// Reload gives new settings to the calls that come from now on.
func (c *Chain) Reload(s Settings) { c.settings.Store(&s) }

// link joins stages into a handler. It stamps each failure with the stage that it came from, and
// turns a stage's panic into a result, so that the stages around it still do their part.
func (c *Chain) link(stages []namedStage, last Handler) Handler {
	for _, stage := range slices.Backward(stages) {
		next := last
		last = func(ctx context.Context, call *tool.Call) (result *tool.Result) {
			defer func() {
				if p := recover(); p != nil {
					result = c.panicked(call, p)
				}
				if result.Error != nil && result.Error.Stage == "" {
					result.Error.Stage = stage.name
				}
			}()
			return stage.run(ctx, call, next)
		}
	}
	return last
}

// Run takes a call through the chain. It returns when the call has its result, which for a keyed
// call that was dispatched may be long after ctx has ended.
func (c *Chain) Run(ctx context.Context, request tool.Request) *tool.Result {
	return c.start(ctx, c.newCall(request, nil))
}

// Check says what Run would resolve, repair and decide, and gives the redacted arguments that the
// tool would get. It changes nothing.
func (c *Chain) Check(ctx context.Context, request tool.Request) (*tool.Result, string) {
	call := c.newCall(request, nil)
	result := c.dryRun(ctx, call)
	if call.Arguments == nil {
		return result, ""
	}
	return result, c.Shown(call)
}

func (c *Chain) dryRun(ctx context.Context, call *tool.Call) *tool.Result {
	call.ExecutionID, call.ApprovalWait, stateOf(call).checking = "", 0, true
	return c.check(ctx, call)
}

// Sessions is the number of sessions that have state in memory.
func (c *Chain) Sessions() int { return c.sessions.Len() }

// state is what the stages share about one call, and tools have no business with.
type state struct {
	settings *Settings
	arrived  time.Time
	depth    int
	checking bool
	// nested says that a tool made the call, and lane is then that tool's call.
	nested bool
	lane   string
	// batched says that the call is one of a batch or envelope, and expanded that it is an opened envelope.
	batched, inEnvelope, expanded bool
	// children counts the calls that this one has invoked, and wrote says that one may have written.
	children atomic.Int64
	wrote    atomic.Bool
	// detach stops the caller's leaving from cancelling the call.
	detach func() bool

	entry *catalog.Entry
	claim store.Claim
	// canonical and shownArguments are worked out at most once.
	canonical, shownArguments string
	// guessed holds what look like credentials in the raw arguments, once somebody has asked.
	guessed []string
	// accepted says that the call has an open row from its batch, and begun that it may have one
	// from admit. spent is set once admit has succeeded.
	accepted, begun bool
	spent           *store.Spend
	// again sends the call through the chain once more, because it has waited for approval or lost
	// a race for its key or its grant. The result that comes with it is dropped.
	again bool
	// whole is the output, where the result holds only a part of it.
	whole string
}

func stateOf(call *tool.Call) *state { return call.Chain.(*state) }

func (c *Chain) newCall(request tool.Request, parent *tool.Call) *tool.Call {
	st := &state{settings: c.settings.Load(), arrived: time.Now()}
	call := &tool.Call{Request: request, ExecutionID: tool.ExecutionID(uuid.Must(uuid.NewV7()).String()), Start: c.Now(), Chain: st}
	call.Root = cmp.Or(call.Root, c.Workspace)
	call.Session.ID = cmp.Or(call.Session.ID, tool.DefaultSession)
	call.Progress = func(e tool.Event) {
		if request.Progress != nil {
			e.Text = c.clean(call, e.Text)
			request.Progress(e)
		}
	}
	if parent != nil {
		above := stateOf(parent)
		call.Parent, st.depth, st.nested, st.lane = parent.ExecutionID, above.depth+1, above.nested, above.lane
		st.claim.RootDigest = above.claim.RootDigest
	}
	call.Invoke = func(ctx context.Context, child tool.Child) *tool.Result { return c.invoke(ctx, call, child) }
	return call
}

// start runs a call under a context that Interrupt and Stop can cancel, and that a keyed call can
// keep when its caller leaves. A call that a tool made lives and ends with that tool's.
func (c *Chain) start(caller context.Context, call *tool.Call) *tool.Result {
	if deadline, ok := caller.Deadline(); ok {
		call.Deadline = deadline
	}
	if stateOf(call).nested {
		return c.run(caller, call)
	}
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(caller))
	defer cancel(nil)
	leave := func() { cancel(context.Cause(caller)) }
	if caller.Err() != nil {
		leave()
	}
	stateOf(call).detach = context.AfterFunc(caller, leave)
	defer stateOf(call).detach()
	defer c.running.add(call.Session.ID, call.Key.Name, cancel)()
	return c.run(ctx, call)
}

func (c *Chain) invoke(ctx context.Context, parent *tool.Call, child tool.Child) *tool.Result {
	st := stateOf(parent)
	request := tool.Request{
		Name:         child.Name,
		RawArguments: child.RawArguments,
		ID:           child.ID,
		Key:          parent.Key.Child(strconv.FormatInt(st.children.Add(1)-1, 10)),
		Session:      parent.Session,
		ApprovalWait: child.ApprovalWait,
		Root:         cmp.Or(child.Root, parent.Root),
		Budget:       cmp.Or(child.Budget, parent.Budget),
		Progress:     child.Progress,
	}
	if child.Only != nil {
		request.Session = parent.Session.Narrow(child.Only)
	}
	if child.Root != "" {
		request.Session.ToolHost = "" // A caller's own write_file knows nothing of the root.
	}
	call := c.newCall(request, parent)
	stateOf(call).nested, stateOf(call).lane = true, "\x00"+string(parent.ExecutionID)
	defer st.adopt(call)
	return c.start(ctx, call)
}

// adopt notes what a child that has ended may have done.
func (st *state) adopt(child *tool.Call) {
	if len(child.Dispatches) > 0 && child.MayWrite() || stateOf(child).wrote.Load() {
		st.wrote.Store(true)
	}
}
