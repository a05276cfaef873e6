package policytest

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
	"github.com/toolsidecar/toolsidecar/internal/decide/gate"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/interceptor"
	"github.com/toolsidecar/toolsidecar/internal/parse/envelope"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// Change is a recorded call that another config would decide otherwise.
type Change struct {
	ExecutionID string    `json:"execution_id"`
	Time        time.Time `json:"time"`
	Session     string    `json:"session_id"`
	Tool        string    `json:"tool"`
	Arguments   string    `json:"arguments"`
	Was         string    `json:"was"`
	Now         string    `json:"now"`
	// Doubt says what the journal lacks to be sure.
	Doubt string `json:"doubt,omitempty"`
}

// Report is the outcome of a replay.
type Report struct {
	// Judged counts the calls that had reached the gate.
	Judged int `json:"judged"`
	// Changes holds the changes by the rule that now decides or, where none does, that did.
	Changes map[string][]Change `json:"changes"`
	// Unsure holds the calls that seem unchanged, or could not be judged, for want of something in the journal.
	Unsure []Change `json:"unsure"`
	// Notes hold for the whole replay.
	Notes []string `json:"notes"`
}

// Replay judges recorded calls, oldest first, by the config that the options name.
func Replay(ctx context.Context, o daemon.Options, calls iter.Seq2[*pb.Call, error]) (*Report, error) {
	report := &Report{Changes: map[string][]Change{}}
	// The clock starts early, since it only moves on.
	return report, rehearse(ctx, o, time.Unix(0, 0), func(r *rehearsal) error {
		var first time.Time
		for call, err := range calls {
			if err != nil {
				return err
			}
			if at := call.GetCreateTime().AsTime(); at.After(r.time()) {
				r.setTime(at)
				first = cmp.Or(first, at)
			}
			report.add(ctx, r, call)
		}
		report.note(r, first)
		r.WarnOfUnmatched()
		return nil
	})
}

// recordedDecision is undecided for a call that never reached the gate, or that it turned away for the moment.
func recordedDecision(call *pb.Call) string {
	r := call.GetResult()
	switch code := r.GetError().GetCode(); {
	case call.GetGrantId() != "" || r.GetStatus() == tool.ApprovalRequired || code == tool.CodeApprovalDenied || code == tool.CodeTooManyEscalations:
		return "ask"
	case r.GetTool() == "" || r.GetTool() == envelope.Name:
		return undecided
	case r.GetError().GetStage() == "gate" && code != tool.CodeCircuitOpen && code != tool.CodeJournalUnavailable:
		return "deny"
	case ran(call):
		return "allow"
	}
	return undecided
}

func ran(call *pb.Call) bool {
	status := call.GetResult().GetStatus()
	return status == tool.OK || status == tool.Failed || status == tool.OutcomeUnknown
}

func (report *Report) add(ctx context.Context, r *rehearsal, call *pb.Call) {
	was, result := recordedDecision(call), call.GetResult()
	if was == undecided {
		return
	}
	report.Judged++
	request := tool.Request{Name: result.GetTool(), RawArguments: call.GetArguments(), Session: wire.SessionOf(call)}
	request.Session.ToolHost = ""
	checked := r.check(ctx, request, call.GetReadOnly())
	change := Change{
		ExecutionID: result.GetExecutionId(), Time: call.GetCreateTime().AsTime(), Session: call.GetSessionId(), Tool: result.GetTool(),
		Arguments: text.Clip(call.GetArguments(), 1000), Was: was, Now: decision(checked.Result),
	}
	if change.Now == "allow" && r.standIns[change.Tool] && slices.Contains(call.GetGatedBy(), gate.ByTool) {
		change.Now = "ask" // The agent's function asks for it itself.
	}
	switch {
	case call.GetAbridged():
		change.Doubt = "its arguments and output were cut to keep the journal small"
	case strings.Contains(call.GetArguments(), secret.Mask):
		change.Doubt = "a part of its arguments is redacted"
	case change.Now == undecided:
		change.Doubt = "it no longer gets as far as the gate: " + text.Clip(checked.Text, 200)
	}
	if change.Now != was && change.Now != undecided {
		rule := ruleOf(checked, call)
		report.Changes[rule] = append(report.Changes[rule], change)
	} else if change.Doubt != "" {
		report.Unsure = append(report.Unsure, change)
	}
	if ran(call) && change.Now != "deny" && call.GetResolution().GetOutcome() != tool.NotApplied {
		r.Chain().Assume(ctx, request, wire.FromCall(call).Output)
	}
}

func ruleOf(checked interceptor.Checked, call *pb.Call) string {
	switch {
	case len(checked.GatedBy) > 0:
		return strings.Join(checked.GatedBy, ", ")
	case checked.Error != nil:
		return checked.Error.Code
	}
	return "no longer " + cmp.Or(strings.Join(call.GetGatedBy(), ", "), call.GetResult().GetError().GetCode(), "asked about")
}

func (report *Report) note(r *rehearsal, first time.Time) {
	settings := &r.Config().Chain
	if !first.IsZero() && (len(settings.Quotas) > 0 || settings.Flow.On()) {
		report.Notes = append(report.Notes, fmt.Sprintf(
			"Quotas and flow start from nothing at %s. Calls before that are pruned or were left out.", first.Local().Format(time.DateTime)))
	}
	if settings.Flow.On() {
		report.Notes = append(report.Notes, "The journal holds no text that was sent with RecordContext, so flow judges as if the user had named no value and no document had been read.")
	}
	if len(r.standIns) > 0 {
		report.Notes = append(report.Notes, "These tools are not running here, and were judged without their schemas' defaults: "+strings.Join(slices.Sorted(maps.Keys(r.standIns)), ", ")+".")
	}
}
