package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
	"github.com/toolsidecar/toolsidecar/internal/tools/hosted"
)

// SeesCall reports whether the actor may see a call and settle it. An approver's are those that ended in doubt.
func (s *Service) SeesCall(ctx context.Context, by approval.Actor, call *pb.Call) bool {
	name := call.GetResult().GetTool()
	return !by.Approver || tool.CanBeSettled(call) && s.Approver(by.Name).Fits(name, func() policy.Input {
		return s.storedInput(ctx, name, call.GetArguments(), wire.SessionOf(call))
	})
}

// Call returns the record of a call. It refuses with approval.ErrForbidden.
func (s *Service) Call(ctx context.Context, by approval.Actor, id tool.ExecutionID) (*pb.Call, error) {
	call, err := s.Store.Journal.Call(ctx, id)
	if err == nil && !s.SeesCall(ctx, by, call) {
		return nil, notTheirs(by, string(id))
	}
	return call, err
}

// Settle records what a person says became of a call that is in doubt. It runs nothing.
func (s *Service) Settle(ctx context.Context, by approval.Actor, id tool.ExecutionID, r *pb.Resolution) (*pb.Call, error) {
	if _, err := s.Call(ctx, by, id); err != nil {
		return nil, err
	}
	r.DecidedBy = by.String()
	return s.settle(ctx, id, r)
}

func (s *Service) stamped(r *pb.Resolution) secret.Redacted[*pb.Resolution] {
	r.DecideTime = wire.Time(s.Now())
	return secret.Message(s.Secrets.Masker(), r)
}

func (s *Service) settle(ctx context.Context, id tool.ExecutionID, r *pb.Resolution) (*pb.Call, error) {
	call, err := s.Store.Journal.Settle(ctx, id, s.stamped(r))
	if err == nil {
		s.Log.InfoContext(ctx, "an unknown outcome was settled", "execution_id", id, "outcome", r.GetOutcome().String(), "by", r.GetDecidedBy(), "reason", r.GetReason())
	}
	return call, err
}

// resolutionText redacts and bounds an output that is to stand for a lost one.
func (s *Service) resolutionText(output tool.Output) string {
	words := secret.Text(s.Secrets.Masker(), cmp.Or(output.Text, s.Secrets.Masker().RedactJSON(string(output.JSON)))).Value()
	return text.Fit(words, s.Chain.Settings().Output.MaxTextBytes, func(_, n int) string {
		return fmt.Sprintf("\n[%d bytes are left out here, since the result came after its call had ended.]\n", n)
	})
}

// Resumed implements interceptor.Settler. A service that deduplicates answers a repeat as it did the first call.
// But a refusal that passes with time, or is about the caller, may have come before it looked.
func (s *Service) Resumed(ctx context.Context, identity, effectID string, answer *tool.Result) {
	r := &pb.Resolution{DecidedBy: "deduplication", Reason: fmt.Sprintf("The call %s was sent under the same effect id, and was answered.", answer.ExecutionID)}
	claim, err := s.Store.Claims.Claim(ctx, answer.ExecutionID)
	switch {
	case answer.Status == tool.OK || err == nil && claim.State == effect.TookEffect:
		r.Outcome, r.Text = tool.Applied, s.resolutionText(answer.Output)
	case answer.Error.Delivery == tool.Declined && (answer.Error.Category == tool.InvalidParameters || answer.Error.Category == tool.ExecutionError):
		r.Outcome = tool.NotApplied
	default:
		return
	}
	ids, _ := s.Store.Claims.SharingEffectID(ctx, identity, effectID) // What is not settled now is resumed again.
	for _, id := range ids {
		if _, err := s.settle(ctx, id, r); err == nil {
			_ = s.Store.Claims.Collect(ctx, id) // Whether the answer is heard is for the later call's claim to say.
		}
	}
}

// TakeLate settles a call by the result that its function gave after the call had ended.
func (s *Service) TakeLate(ctx context.Context, late hosted.Late) {
	call, err := s.Store.Journal.Await(ctx, late.ID, nil)
	if err != nil || !tool.CanBeSettled(call) || !late.IsOf(call) {
		return
	}
	ctx = context.WithoutCancel(ctx)
	r := &pb.Resolution{DecidedBy: "function", Reason: "Its function's result came after the call had ended."}
	switch {
	case late.Error == nil || late.Error.Delivery == tool.Acted:
		r.Outcome, r.Text = tool.Applied, s.resolutionText(late.Output)
	case late.Error.Delivery == tool.Declined && len(call.GetDispatches()) <= 1:
		r.Outcome = tool.NotApplied
	default:
		_ = s.Store.Claims.Linger(ctx, s.Now(), late.ID) // Else its last sign of life stands.
		return
	}
	if _, err := s.settle(ctx, late.ID, r); !errors.Is(err, journal.ErrNotUnknown) || r.GetOutcome() != tool.Applied {
		return
	}
	r.Reason += " It had been settled as not applied, which was wrong."
	if _, err := s.Store.Journal.Correct(ctx, late.ID, s.stamped(r)); err == nil {
		s.Log.ErrorContext(ctx, "a call that was settled as not applied did take effect; check whether it has been made again",
			"execution_id", late.ID, "tool", call.GetResult().GetTool())
	}
}
