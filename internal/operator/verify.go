package operator

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// reconnectTime is how long after the sidecar's start a host may take to say that a function is still running.
const reconnectTime = 5 * time.Second

// Verify implements interceptor.Settler.
func (s *Service) Verify(ctx context.Context, call *pb.Call, waiting *tool.Session) bool {
	settled, _ := s.verify(ctx, call, waiting)
	return settled
}

// verify asks the tool that the operator named whether a call took effect, and settles the call if
// the answer can be believed. Otherwise it gives the time from which it could be, if that is known.
func (s *Service) verify(ctx context.Context, call *pb.Call, waiting *tool.Session) (settled bool, retryAt time.Time) {
	id, name := tool.IDOf(call), call.GetResult().GetTool()
	v := s.Catalog.Override(name).Verify
	if v == nil || ctx.Err() != nil {
		return false, retryAt
	}
	// All three are taken before the tool is asked, since the call may act while that one answers.
	asked, lingers := s.Now(), slices.Contains(s.Hosts.Lingering(), id)
	claim, err := s.Store.Claims.Claim(ctx, id)
	if err != nil || !claim.State.InDoubt() {
		return err == nil && claim.State != effect.Running, retryAt
	}
	applied, err := s.FindEffect(ctx, call, waiting)
	if err != nil {
		s.Log.WarnContext(ctx, "an unknown outcome could not be verified", "execution_id", id, "tool", name, "error", err)
		return false, retryAt
	}
	resolution := &pb.Resolution{Outcome: tool.Applied, DecidedBy: "verify", Reason: v.Tool + " found its effect."}
	if !applied {
		if from := s.trustsNoFrom(ctx, v, call, claim); lingers || asked.Before(from) {
			return false, from
		}
		resolution.Outcome, resolution.Reason = tool.NotApplied, v.Tool+" found no effect, after the call could last have been running."
	}
	_, err = s.settle(context.WithoutCancel(ctx), id, resolution)
	return err == nil || errors.Is(err, journal.ErrNotUnknown), retryAt
}

// trustsNoFrom leaves the host of a function that has not been heard to end the time to say that it still runs.
func (s *Service) trustsNoFrom(ctx context.Context, v *effect.Verify, call *pb.Call, claim effect.Claim) time.Time {
	from := v.TrustsNoFrom(call, claim)
	entry := s.Catalog.EntryOf(ctx, call)
	ended := claim.State == effect.MayHaveActed || call.GetResult().GetError().GetCode() == tool.CodeOutcomeUnknown
	if ended || entry != nil && entry.Spec.Kind != tool.Hosted {
		return from
	}
	latest := []time.Time{from, claim.Since.Add(2 * tick)}
	if claim.Began.Before(s.Started) {
		latest = append(latest, s.Started.Add(reconnectTime))
	}
	return slices.MaxFunc(latest, time.Time.Compare)
}

// FindEffect implements interceptor.Settler. waiting is nil if no caller waits.
func (s *Service) FindEffect(ctx context.Context, call *pb.Call, waiting *tool.Session) (bool, error) {
	name, session := call.GetResult().GetTool(), wire.SessionOf(call)
	v := s.Catalog.Override(name).Verify
	if v == nil {
		return false, errors.New("the tool no longer has a verify")
	}
	facts := policy.Facts{Input: policy.Input{Tool: name, Session: new(session)}, EffectID: call.GetEffectId()}
	session.Turn, session.ToolHost = "", s.hostFor(v.Tool, call, waiting)
	if waiting != nil && waiting.Principal == session.Principal && (waiting.ID == session.ID || session.Principal != "") {
		session.Credentials = waiting.Credentials // The record has none.
	}
	schema := anyObject
	if entry, _, _ := s.Catalog.Resolve(ctx, &tool.Request{Name: name, Session: session}, false); entry != nil {
		schema = entry.Schema
	}
	facts.Args = func() map[string]any {
		args := schema.WithDefaults([]byte(call.GetArguments()))
		// An expression that needs a redacted argument must fail, since it would compare as different.
		maps.DeleteFunc(args, func(_ string, value any) bool { return strings.Contains(fmt.Sprint(value), secret.Mask) })
		return args
	}
	question, err := v.Question(facts)
	if err != nil {
		return false, err
	}
	if strings.Contains(question, secret.Mask) {
		return false, errors.New("verify.arguments needs a value that was redacted")
	}
	output, err := s.Chain.RunOwn(ctx, tool.Request{Name: v.Tool, RawArguments: question, Session: session}, tool.IDOf(call))
	if err != nil {
		return false, err
	}
	return v.Answer(facts, output)
}

// hostFor picks the tool host under which to call a verifying tool. That of the call may have died with it, so
// the waiting caller's may stand in, or for a call of a function any that offers both.
func (s *Service) hostFor(verifier string, call *pb.Call, waiting *tool.Session) string {
	hosts := s.Hosts.Offering(verifier)
	switch {
	case slices.Contains(hosts, call.GetToolHostId()):
		return call.GetToolHostId()
	case waiting != nil && slices.Contains(hosts, waiting.ToolHost):
		return waiting.ToolHost
	case call.GetToolHostId() == "":
		return ""
	}
	peers := s.Hosts.Offering(call.GetResult().GetTool())
	if i := slices.IndexFunc(hosts, func(id string) bool { return slices.Contains(peers, id) }); i >= 0 {
		return hosts[i]
	}
	if len(peers) == 0 && len(hosts) > 0 {
		return hosts[0]
	}
	return ""
}
