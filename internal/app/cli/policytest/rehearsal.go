package policytest

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
	"github.com/toolsidecar/toolsidecar/internal/interceptor"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// A rehearsal is a sidecar with the config under test, a state of its own and a clock that moves only
// when it is told to. It runs no tool.
type rehearsal struct {
	*daemon.Daemon
	now atomic.Int64
	// standIns holds the tools that nobody described, and that were made up from a name.
	standIns map[string]bool
}

func rehearse(ctx context.Context, o daemon.Options, start time.Time, f func(*rehearsal) error) error {
	r := &rehearsal{standIns: map[string]bool{}}
	r.setTime(start)
	o.Now, o.ForOneAgent = r.time, true
	return daemon.Scratch(ctx, o, func(d *daemon.Daemon) error {
		r.Daemon = d
		return f(r)
	})
}

func (r *rehearsal) time() time.Time { return time.UnixMicro(r.now.Load()) }

func (r *rehearsal) setTime(t time.Time) { r.now.Store(t.UnixMicro()) }

// offer adds a tool that is an agent's own, or whose server is not there.
func (r *rehearsal) offer(spec tool.Spec) error {
	spec.Default = tool.Allow
	if strings.HasPrefix(spec.Name, "mcp__") || strings.HasPrefix(spec.Name, "api__") {
		spec.Default = tool.Ask
	}
	return r.Offer(tool.Func(spec, func(context.Context, *tool.Call, struct{}) (tool.Output, error) {
		return tool.Output{}, errors.New("a rehearsal runs no tool")
	}))
}

// check judges a call. A tool that is not there gets a stand-in with no schema.
func (r *rehearsal) check(ctx context.Context, request tool.Request, readOnly bool) interceptor.Checked {
	checked := r.Chain().Check(ctx, request)
	if e := checked.Error; e == nil || e.Stage != "resolve" || e.Code == tool.CodeToolNotAvailable {
		return checked
	}
	r.standIns[request.Name] = r.offer(tool.Spec{Name: request.Name, ReadOnly: readOnly}) == nil
	return r.Chain().Check(ctx, request)
}

// undecided stands for a call that did not get as far as a decision.
const undecided = "error"

// decision is "allow", "ask", "deny" or undecided.
func decision(r *tool.Result) string {
	switch {
	case r.Status == tool.OK:
		return "allow"
	case r.Status == tool.ApprovalRequired:
		return "ask"
	case r.Error.Stage == "gate" || r.Error.Stage == "effects" || r.Error.Code == tool.CodeToolNotAvailable:
		return "deny"
	}
	return undecided
}
