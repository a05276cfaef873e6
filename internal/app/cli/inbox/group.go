package inbox

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/grpc/status"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/limit"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// groupOf gives the pending escalations that asked together with e, with their arguments whole.
func (b *inbox) groupOf(ctx context.Context, client pb.SidecarServiceClient, e *pb.Escalation) (group []*pb.Escalation, err error) {
	parent := e.GetParentExecutionId()
	request := &pb.ListEscalationsRequest{State: tool.Pending, SessionId: e.GetSession().GetId(), PageSize: 1000}
	for more := parent != "" && !b.singly[parent]; more; more = request.GetPageToken() != "" {
		page, err := client.ListEscalations(ctx, request)
		if err != nil {
			return nil, err
		}
		for _, other := range page.GetEscalations() {
			if other.GetParentExecutionId() != parent || b.answered[other.GetId()] {
				continue
			}
			if other, err = Whole(ctx, client, other); err != nil {
				return nil, err
			}
			group = append(group, other)
		}
		request.PageToken = page.GetNextPageToken()
	}
	return group, nil
}

// DescribeGroup gives a line to each call that is like the first, and shows any other in full.
func DescribeGroup(group []*pb.Escalation) string {
	var (
		b     strings.Builder
		first = group[0]
		sums  = map[string]*big.Rat{}
	)
	fmt.Fprintf(&b, "%d calls ask together.\n", len(group))
	for _, e := range group {
		alike := e.GetTool() == first.GetTool() && e.GetReason() == first.GetReason() && e.GetPreview() == first.GetPreview() && !e.GetLeavesGuard()
		if e != first && alike {
			fmt.Fprintf(&b, "%s  %s\n", e.GetId(), text.VisibleLine(e.GetTool()+" "+e.GetArguments()))
		} else {
			b.WriteString(Describe(e))
		}
		var fields map[string]jsontext.Value
		_ = json.Unmarshal([]byte(e.GetArguments()), &fields) // What is no object has no numbers.
		for name, value := range fields {
			if n, ok := new(big.Rat).SetString(string(value)); ok {
				name = e.GetTool() + " " + name
				sums[name] = n.Add(n, cmp.Or(sums[name], new(big.Rat)))
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(sums)) {
		fmt.Fprintf(&b, "  sum of %s: %s\n", text.VisibleLine(name), limit.Format(sums[name]))
	}
	return b.String()
}

// askGroup decides exactly the calls that it has shown.
func (b *inbox) askGroup(ctx context.Context, group []*pb.Escalation, decide func(context.Context, *pb.ApproveEscalationRequest) error) (err error) {
	fmt.Fprint(b.out, "\n", DescribeGroup(group))
	ids := wire.Each(group, (*pb.Escalation).GetId)
	request := &pb.ApproveEscalationRequest{EscalationId: ids[0], MoreEscalationIds: ids[1:], Decision: pb.ApprovalDecision_APPROVAL_DECISION_APPROVE}
	var answer string
	for err == nil && !slices.Contains([]string{"y", "yes", "d", "n", "no", "o", "k", "q"}, answer) {
		answer, err = b.prompt(ctx, nil, fmt.Sprintf("Approve all %d? [y] each once  [d] deny all  [o] one by one  [k] skip  [q] quit >", len(group)))
		answer = strings.ToLower(answer)
	}
	switch answer {
	case "q":
		return errQuit
	case "o":
		b.singly[group[0].GetParentExecutionId()] = true
		return nil
	case "d", "n", "no":
		request.Decision = pb.ApprovalDecision_APPROVAL_DECISION_DENY
		request.Reason, err = b.prompt(ctx, nil, "Reason, for the model >")
	}
	if err != nil {
		return err
	}
	if answer != "k" {
		if err := decide(ctx, request); err != nil { // Those that still wait are shown again.
			fmt.Fprintln(b.out, text.Visible(status.Convert(err).Message()))
			return nil
		}
	}
	for _, e := range group {
		b.answered[e.GetId()] = true
		b.drop(e)
	}
	return nil
}
