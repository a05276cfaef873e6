package interceptor

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/approval"
	"github.com/toolsidecar/toolsidecar/internal/arguments"
	"github.com/toolsidecar/toolsidecar/internal/policy"
	"github.com/toolsidecar/toolsidecar/internal/store"
	"github.com/toolsidecar/toolsidecar/internal/text"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// approve is the last step of the gate. It gives a result, or sets the call's grant.
func (c *Chain) approve(ctx context.Context, call *tool.Call, reason string) *tool.Result {
	st, q := stateOf(call), c.question(call)
	reason = text.Clip(c.clean(call, reason), maxMessage)
	changed := c.Store.Changed()
	standing, err := c.Store.Standing(ctx, q)
	if err == nil && standing == (store.Standing{}) && !st.checking {
		now := c.Now()
		standing, err = c.Store.Escalate(ctx, q, st.claim, tool.Escalation{
			ID: approval.NewID("esc-"), Session: call.Session, CallID: tool.CallID(text.Valid(string(call.ID))), Tool: call.Spec.Name,
			Arguments: c.Shown(call), Reason: reason, LeavesGuard: call.Traits.LeavesGuard != "",
			State: tool.Pending, Created: now, Expires: now.Add(st.settings.Approval.TTL),
		}, st.settings.Approval.MaxPending)
	}
	e, patience := standing.Escalation, min(call.ApprovalWait-time.Since(st.arrived), timeLeft(call))
	switch {
	case errors.Is(err, store.ErrTooManyPending):
		refusal := tool.Errorf(tool.ResourceExhausted, "too_many_escalations",
			"%sThis session already has %d calls waiting for approval, which is the limit. Wait for the operator to decide those.", denied, st.settings.Approval.MaxPending)
		refusal.Retryable = true
		return tool.Refuse(refusal)
	case err != nil:
		return storeRefusal(call, err)
	case standing.Grant != nil:
		call.Grant = standing.Grant
		return nil
	case e != nil && e.State == tool.Denied:
		result := tool.Refuse(tool.Errorf(tool.PolicyViolation, "approval_denied", "%sThe operator denied this call of %s. %s",
			denied, call.Spec.Name, cmp.Or(e.DecisionReason, "No reason was given.")))
		result.Escalation = e
		return result
	case e != nil && patience > 0 && c.await(ctx, call, q, e, changed, patience):
		return again(call)
	}
	pending := tool.Errorf(tool.PolicyViolation, "approval_required",
		"%s%s needs an enforced operator approval decision, and has not run. %s Send the same call again once the operator has approved it.",
		denied, call.Spec.Name, reason)
	pending.Retryable = true
	return &tool.Result{Status: tool.ApprovalRequired, Error: pending, Escalation: e}
}

// await reports whether the wait for e ended in something that the gate must look at.
func (c *Chain) await(ctx context.Context, call *tool.Call, q store.Question, e *tool.Escalation, changed <-chan struct{}, patience time.Duration) bool {
	call.Progress(tool.Waiting(e))
	timer := time.NewTimer(patience)
	defer timer.Stop()
	for {
		select {
		case <-changed:
		case <-ctx.Done():
			return true
		case <-timer.C:
			return false
		case <-c.running.draining:
			return false
		}
		changed = c.Store.Changed()
		if now, err := c.Store.Standing(ctx, q); err == nil && (now.Escalation == nil || now.Escalation.ID != e.ID || now.Escalation.State != tool.Pending) {
			return true
		}
	}
}

func (c *Chain) question(call *tool.Call) store.Question {
	identity := string(call.Arguments)
	var fields map[string]json.RawMessage
	if len(call.Spec.Cosmetic) > 0 && json.Unmarshal(call.Arguments, &fields) == nil {
		for _, name := range call.Spec.Cosmetic {
			delete(fields, name)
		}
		if rest, err := json.Marshal(fields); err == nil {
			identity = string(rest)
		}
	}
	need := approval.Need{
		Session: call.Session.ID, Principal: call.Session.Principal, Tool: call.Spec.Name, Definition: call.Spec.Definition,
		LeavesGuard: call.Traits.LeavesGuard != "", Line: policy.ReadLine(call.Traits.Shell),
	}
	// The same words mean another thing in a build's folder. The workspace counts as one on every machine.
	root := call.Root
	if root == c.Workspace {
		root = ""
	}
	need.Digest = c.Store.Digest("grant", call.Spec.Name, arguments.Canonical(identity), call.Traits.Bind, root, strconv.FormatBool(need.LeavesGuard))
	return store.Question{
		Session: need.Session, Principal: need.Principal, Tool: need.Tool, Digest: need.Digest, Definition: need.Definition, Covers: need.CoveredBy,
	}
}

// approvalOf returns the decision that a call ran on, so that its record says who approved it and
// why. A grant from another session or principal keeps its escalation to itself.
func (c *Chain) approvalOf(ctx context.Context, call *tool.Call) *tool.Escalation {
	g := call.Grant
	if g == nil || g.Session != call.Session.ID || g.Principal != call.Session.Principal {
		return nil
	}
	e, _ := c.Store.Escalation(context.WithoutCancel(ctx), g.EscalationID, false) // The record has the grant's id in any case.
	return e
}

// Decide records the operator's decision. It runs nothing: the waiting or re-sent call does.
func (c *Chain) Decide(ctx context.Context, id string, d approval.Decision) (*tool.Escalation, *tool.Grant, error) {
	d.Reason = c.Secrets.Redact(d.Reason)
	e, g, err := c.Store.Decide(ctx, id, func(e *tool.Escalation, given *tool.Grant) (*tool.Grant, error) {
		return d.Apply(e, given, c.Now(), c.settings.Load().Approval.TTL)
	})
	if err == nil {
		c.Log.InfoContext(ctx, "decision", "escalation", id, "tool", e.Tool, "state", e.State.String(), "by", e.DecidedBy, "reason", e.DecisionReason)
	}
	return e, g, err
}
