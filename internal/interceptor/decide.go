package interceptor

import (
	"context"
	"fmt"
	"strings"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// Approver returns an approver's part of the config in force, or nil.
func (c *Chain) Approver(name string) *approval.Approver { return c.settings.Load().Approvers[name] }

// reread finds out again what a stored call means, with no repair. It refuses one that cannot be read
// now, as when its tool is away.
func (c *Chain) reread(ctx context.Context, name, args string, session tool.Session) (*pass, *tool.Error) {
	p := c.newPass(c.newRun(tool.Request{Name: name, RawArguments: args, Session: session}, nil))
	exact := *p.settings
	exact.Repair = false
	p.settings, p.dry = &exact, true
	return p, c.forReading(ctx, p).Error
}

// storedInput is a stored call as a condition sees it. One that cannot be read now has only its
// arguments, so that no condition on its paths or commands fits.
func (c *Chain) storedInput(ctx context.Context, name, args string, session tool.Session) policy.Input {
	if p, err := c.reread(ctx, name, args, session); err == nil {
		return p.policyInput()
	}
	return policy.Input{Tool: name, Session: &session, Args: func() map[string]any { return anyObject.WithDefaults([]byte(args)) }}
}

var anyObject = arguments.NewSchema([]byte(`{"type":"object"}`))

// Sees reports whether the actor may see and decide an escalation.
func (c *Chain) Sees(ctx context.Context, by approval.Actor, e *tool.Escalation) bool {
	return !by.Approver || c.Approver(by.Name).Fits(e.Tool, func() policy.Input {
		args := e.Arguments
		if e.ArgumentsTruncated {
			if whole, err := c.Store.Approvals.Escalation(ctx, e.ID, true); err == nil {
				args = whole.Arguments
			}
		}
		return c.storedInput(ctx, e.Tool, args, e.Session)
	})
}

// SeesCall reports whether the actor may see a call and settle it. An approver's are those that ended as unknown.
func (c *Chain) SeesCall(ctx context.Context, by approval.Actor, call *pb.Call) bool {
	name := call.GetResult().GetTool()
	return !by.Approver || call.GetResult().GetStatus() == tool.OutcomeUnknown && c.Approver(by.Name).Fits(name, func() policy.Input {
		return c.storedInput(ctx, name, call.GetArguments(), wire.SessionOf(call))
	})
}

func notTheirs(by approval.Actor, id string) error {
	return fmt.Errorf("%w: %s is not for %s to decide", approval.ErrForbidden, id, by)
}

// Escalation returns an escalation with its arguments whole. It refuses with approval.ErrForbidden.
func (c *Chain) Escalation(ctx context.Context, by approval.Actor, id string) (*tool.Escalation, error) {
	e, err := c.Store.Approvals.Escalation(ctx, id, true)
	if err == nil && !c.Sees(ctx, by, e) {
		return nil, notTheirs(by, id)
	}
	return e, err
}

// Call returns the record of a call. It refuses with approval.ErrForbidden.
func (c *Chain) Call(ctx context.Context, by approval.Actor, id tool.ExecutionID) (*pb.Call, error) {
	call, err := c.Store.Journal.Call(ctx, id)
	if err == nil && !c.SeesCall(ctx, by, call) {
		return nil, notTheirs(by, string(id))
	}
	return call, err
}

// ResolveAs is Resolve for a person, whose name it records.
func (c *Chain) ResolveAs(ctx context.Context, by approval.Actor, id tool.ExecutionID, r *pb.Resolution) (*pb.Call, error) {
	if _, err := c.Call(ctx, by, id); err != nil {
		return nil, err
	}
	r.DecidedBy = by.String()
	return c.Resolve(ctx, id, r)
}

// Decide records a decision. It runs nothing: the waiting or re-sent call does.
func (c *Chain) Decide(ctx context.Context, id string, d approval.Decision) (*tool.Escalation, *tool.Grant, error) {
	if err := c.checkDecision(ctx, id, d); err != nil {
		return nil, nil, err
	}
	ttl := c.settings.Load().Approval.TTL
	e, g, err := c.Store.Approvals.Decide(ctx, id, ttl, func(e *tool.Escalation, given *tool.Grant) (*tool.Grant, error) {
		return d.Apply(e, given, c.Now(), ttl)
	})
	if err == nil {
		c.Log.InfoContext(ctx, "decision", "escalation", id, "tool", e.Tool, "state", e.State.String(), "by", e.DecidedBy, "reason", e.DecisionReason)
	}
	return e, g, err
}

func (c *Chain) checkDecision(ctx context.Context, id string, d approval.Decision) error {
	if err := d.Validate(); err != nil || !d.By.Approver && d.Patch == "" {
		return err
	}
	e, err := c.Escalation(ctx, d.By, id)
	if err == nil && d.By.Approver && d.Approve {
		err = c.Approver(d.By.Name).MayGive(d.Scope, d.Reach)
	}
	if err != nil || d.Patch == "" {
		return err
	}
	return c.checkEdit(ctx, e, d)
}

// checkEdit tells the approver at once of an edit that could never run. The gate has the last word
// when the call comes, since only it has the arguments with their credentials.
func (c *Chain) checkEdit(ctx context.Context, e *tool.Escalation, d approval.Decision) error {
	if strings.Contains(d.Patch, secret.Mask) || c.Secrets.Scope().RedactArguments(d.Patch) != d.Patch {
		return fmt.Errorf("%w: the edit holds a credential or %s, and neither can be stored; leave those arguments out of it", approval.ErrInvalid, secret.Mask)
	}
	edited := string(approval.Merge([]byte(e.Arguments), []byte(d.Patch)))
	if _, unreadable := c.reread(ctx, e.Tool, e.Arguments, e.Session); unreadable == nil {
		p, refusal := c.reread(ctx, e.Tool, edited, e.Session)
		if refusal == nil {
			refusal = c.checkPolicy(ctx, p)
		}
		if refusal != nil {
			return fmt.Errorf("%w: the edited call would be refused: %s", approval.ErrInvalid, p.clean(refusal.Message))
		}
	}
	if !c.Sees(ctx, d.By, &tool.Escalation{Tool: e.Tool, Arguments: edited, Session: e.Session}) {
		return notTheirs(d.By, "the edited call")
	}
	return nil
}

// Withdraw ends a pending escalation whose call the agent no longer wants.
func (c *Chain) Withdraw(ctx context.Context, id string) (*tool.Escalation, error) {
	e, _, err := c.Store.Approvals.Decide(ctx, id, 0, func(e *tool.Escalation, _ *tool.Grant) (*tool.Grant, error) {
		return nil, approval.Withdraw(e, c.Now())
	})
	return e, err
}

// LiftDenial lets a denied call ask again.
func (c *Chain) LiftDenial(ctx context.Context, id string) (*tool.Escalation, error) {
	e, _, err := c.Store.Approvals.Decide(ctx, id, 0, func(e *tool.Escalation, _ *tool.Grant) (*tool.Grant, error) {
		return nil, approval.Lift(e, c.Now())
	})
	if err == nil {
		c.Log.InfoContext(ctx, "denial lifted", "escalation", id, "tool", e.Tool)
	}
	return e, err
}
