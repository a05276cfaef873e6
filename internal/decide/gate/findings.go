package gate

import (
	"slices"
	"strings"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/decide/limit"
	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// ByTool stands in a record's gated_by where the tool itself asks for approval.
const ByTool = "tool"

// Findings are what the gate has found out about a call.
type Findings struct {
	// Budgets and Uses are what the call is to spend.
	Budgets []tool.Budget
	Uses    []limit.Use
	// Question is nil where the operator can have said nothing.
	Question *approval.Question
	// Grant is the one that the call runs on, and Pending the escalation that already waits for it.
	Grant   *tool.Grant
	Pending *tool.Escalation

	// reasons say why the call needs approval.
	reasons []string
	// gatedBy names what asks or refuses, and shadows what would have.
	gatedBy []string
	shadows []policy.Shadow
	// flow says that flow asks, and overQuotas names the quotas that do.
	flow       bool
	overQuotas []string
	// unvouched holds the values for which flow asks.
	unvouched []string
	preview   tool.Preview
}

// ask notes that something needs the call to be approved, unless its reason is empty.
func (f *Findings) ask(by, reason string) {
	if reason != "" {
		f.gatedBy, f.reasons = append(f.gatedBy, by), append(f.reasons, strings.TrimSuffix(reason, ".")+".")
	}
}

// MustAsk reports whether the call needs an approval that it does not have.
func (f *Findings) MustAsk() bool { return f.Grant == nil && len(f.reasons) > 0 }

// Reason says why the call needs approval, or is empty.
func (f *Findings) Reason(c *Candidate) string {
	if len(f.reasons) == 0 {
		return ""
	}
	return text.Clip(c.redact(strings.Join(f.reasons, " ")), tool.MaxMessage)
}

// Describe says in a call's record what has gated it, or would have.
func (f *Findings) Describe(c *Candidate, record *pb.Call) {
	record.GatedBy, record.GateReason = slices.Clone(f.gatedBy), f.Reason(c)
	record.ShadowDecisions = wire.Each(f.shadows, func(s policy.Shadow) *pb.ShadowDecision {
		return &pb.ShadowDecision{Name: s.Name, Decision: s.Verdict.String(), Reason: text.Clip(s.Reason, tool.MaxMessage)}
	})
}

// guardsLeft names the guards that the call leaves, and the quotas that it goes over. Only a grant that was given
// in view of those lets it run.
func (f *Findings) guardsLeft(c *Candidate) []string {
	guards := slices.Clone(f.overQuotas)
	if c.Traits.LeavesGuard != "" {
		guards = append(guards, c.Traits.LeavesGuard)
	}
	if f.flow {
		guards = append(guards, "flow")
	}
	return guards
}
