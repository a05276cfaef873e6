package operator

import (
	"context"
	"fmt"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Sees reports whether the actor may see and decide an escalation.
func (s *Service) Sees(ctx context.Context, by approval.Actor, e *tool.Escalation) bool {
	return !by.Approver || s.Approver(by.Name).Fits(e.Tool, func() policy.Input {
		args := e.Arguments
		if e.ArgumentsTruncated {
			if whole, err := s.Store.Approvals.Escalation(ctx, e.ID, true); err == nil {
				args = whole.Arguments
			}
		}
		return s.storedInput(ctx, e.Tool, args, e.Session)
	})
}

// Escalation returns an escalation with its arguments whole. It refuses with approval.ErrForbidden.
func (s *Service) Escalation(ctx context.Context, by approval.Actor, id string) (*tool.Escalation, error) {
	e, err := s.Store.Approvals.Escalation(ctx, id, true)
	if err == nil && !s.Sees(ctx, by, e) {
		return nil, notTheirs(by, id)
	}
	return e, err
}

// Decide records a decision. It runs nothing: the waiting or re-sent call does.
func (s *Service) Decide(ctx context.Context, id string, d approval.Decision) (*tool.Escalation, *tool.Grant, error) {
	for _, each := range append([]string{id}, d.More...) {
		if err := s.checkDecision(ctx, each, d); err != nil {
			return nil, nil, err
		}
	}
	ttl := s.Chain.Settings().Approval.TTL
	e, g, err := s.Store.Approvals.Decide(ctx, id, ttl, func(e *tool.Escalation, given *tool.Grant) (*tool.Grant, error) {
		return d.Apply(e, given, s.Now(), ttl)
	}, d.More...)
	if err == nil {
		s.Log.InfoContext(ctx, "decision", "escalation", id, "more", len(d.More), "tool", e.Tool, "state", e.State.String(), "by", e.DecidedBy, "reason", e.DecisionReason)
	}
	return e, g, err
}

func (s *Service) checkDecision(ctx context.Context, id string, d approval.Decision) error {
	if err := d.Validate(); err != nil || !d.By.Approver && d.Patch == "" {
		return err
	}
	e, err := s.Escalation(ctx, d.By, id)
	if err == nil && d.By.Approver && d.Approve {
		err = s.Approver(d.By.Name).MayGive(d.Scope, d.Reach)
	}
	if err != nil || d.Patch == "" {
		return err
	}
	return s.checkEdit(ctx, e, d)
}

// checkEdit tells the approver at once of an edit that could never run. The gate has the last word
// when the call comes, since only it has the arguments with their credentials.
func (s *Service) checkEdit(ctx context.Context, e *tool.Escalation, d approval.Decision) error {
	if strings.Contains(d.Patch, secret.Mask) || s.Secrets.Masker().RedactArguments(d.Patch) != d.Patch {
		return fmt.Errorf("%w: the edit holds a credential or %s, and neither can be stored; leave those arguments out of it", approval.ErrInvalid, secret.Mask)
	}
	edited := string(approval.Merge([]byte(e.Arguments), []byte(d.Patch)))
	if _, unreadable := s.Chain.Reread(ctx, e.Tool, e.Arguments, e.Session); unreadable == nil {
		input, refusal := s.Chain.Reread(ctx, e.Tool, edited, e.Session)
		if refusal == nil {
			if decision := s.Chain.Settings().Policy.Decide(input); decision.Verdict == tool.Deny {
				refusal = decision.Refusal(e.Tool)
			}
		}
		if refusal != nil {
			return fmt.Errorf("%w: the edited call would be refused: %s", approval.ErrInvalid, secret.Text(s.Secrets.Masker(), refusal.Message).Value())
		}
	}
	if !s.Sees(ctx, d.By, &tool.Escalation{Tool: e.Tool, Arguments: edited, Session: e.Session}) {
		return notTheirs(d.By, "the edited call")
	}
	return nil
}

// Withdraw ends a pending escalation whose call the agent no longer wants.
func (s *Service) Withdraw(ctx context.Context, id string) (*tool.Escalation, error) {
	e, _, err := s.Store.Approvals.Decide(ctx, id, 0, func(e *tool.Escalation, _ *tool.Grant) (*tool.Grant, error) {
		return nil, approval.Withdraw(e, s.Now())
	})
	return e, err
}

// LiftDenial lets a denied call ask again.
func (s *Service) LiftDenial(ctx context.Context, id string) (*tool.Escalation, error) {
	e, _, err := s.Store.Approvals.Decide(ctx, id, 0, func(e *tool.Escalation, _ *tool.Grant) (*tool.Grant, error) {
		return nil, approval.Lift(e, s.Now())
	})
	if err == nil {
		s.Log.InfoContext(ctx, "denial lifted", "escalation", id, "tool", e.Tool)
	}
	return e, err
}
