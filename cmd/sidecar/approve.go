package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/serve/server"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

const (
	scopePrefix = "GRANT_SCOPE_"
)

func approveCommand() *cobra.Command {
	request := &pb.ApproveEscalationRequest{Decision: pb.ApprovalDecision_APPROVAL_DECISION_APPROVE, Reach: &pb.GrantReach{}}
	var scope, prefix string
	cmd := decideCommand(&cobra.Command{
		Use:   "approve ESCALATION_ID...",
		Short: "Approve calls that wait for the operator, all or none",
		Example: `  sidecar approve esc-4kq2mzt7xw3hbn5d
  sidecar approve esc-4kq2mzt7xw3hbn5d --edit '{"amount": 50}'
  sidecar approve esc-4kq2mzt7xw3hbn5d --scope session --whole-tool
  sidecar approve esc-4kq2mzt7xw3hbn5d --scope always --prefix 'git push'`,
		PreRunE: func(*cobra.Command, []string) error {
			request.Reach.CommandPrefix = strings.Fields(prefix)
			if request.Scope = pb.GrantScope(pb.GrantScope_value[scopePrefix+strings.ToUpper(scope)]); request.GetScope() == 0 {
				return fmt.Errorf("--scope: want once, session or always, not %q", scope)
			}
			return nil
		},
	}, request)
	flags := cmd.Flags()
	flags.StringVar(&scope, "scope", "once", "once, session or always")
	flags.StringVar(&request.ArgumentsPatch, "edit", "", "run the call once with these arguments changed (a `JSON` merge patch)")
	flags.BoolVar(&request.Reach.WholeTool, "whole-tool", false, "cover every call of the tool")
	flags.StringVar(&prefix, "prefix", "", "cover every line whose commands all start with these `words`")
	flags.BoolVar(&request.Reach.LeaveGuard, "leave-guard", false, "let a widened grant cover calls that leave the sandbox or another guard")
	return cmd
}

func denyCommand() *cobra.Command {
	return decideCommand(&cobra.Command{
		Use:     "deny ESCALATION_ID...",
		Short:   "Deny calls that wait for the operator, all or none",
		Example: `  sidecar deny esc-4kq2mzt7xw3hbn5d --reason 'Use the staging database.'`,
	}, &pb.ApproveEscalationRequest{Decision: pb.ApprovalDecision_APPROVAL_DECISION_DENY})
}

func decideCommand(cmd *cobra.Command, request *pb.ApproveEscalationRequest) *cobra.Command {
	cmd.Args = cobra.MinimumNArgs(1)
	cmd.Flags().StringVar(&request.Reason, "reason", "", "why; the model reads the reason for a denial")
	cmd.Flags().StringVar(&request.DecidedBy, "by", "", "who decides, for the record (default $USER)")
	return withClient(cmd, server.Operator, func(ctx context.Context, c *client, args []string) error {
		request.EscalationId, request.MoreEscalationIds = args[0], args[1:]
		if err := c.decide(ctx, request); err != nil {
			return err
		}
		return c.warnOfPrefix(ctx, request)
	})
}

func (c *client) warnOfPrefix(ctx context.Context, request *pb.ApproveEscalationRequest) error {
	prefix := request.GetReach().GetCommandPrefix()
	if len(prefix) == 0 {
		return nil
	}
	response, err := c.GetEscalation(ctx, &pb.GetEscalationRequest{EscalationId: request.GetEscalationId()})
	e := response.GetEscalation()
	if warning := approval.PrefixWarning(e.GetTool(), e.GetArguments(), prefix); err == nil && warning != "" {
		fmt.Fprintln(os.Stderr, "Warning:", warning)
	}
	return err
}

func (c *client) decide(ctx context.Context, request *pb.ApproveEscalationRequest) error {
	request.DecidedBy = cmp.Or(request.GetDecidedBy(), os.Getenv("USER"))
	response, err := c.ApproveEscalation(ctx, request)
	e, g := response.GetEscalation(), response.GetGrant()
	switch more := len(request.GetMoreEscalationIds()); {
	case more > 0:
		return c.show(response, err, fmt.Sprintf("%d calls are %s.", 1+more, word(e.GetState(), "ESCALATION_STATE_")))
	case g == nil:
		return c.show(response, err, fmt.Sprintf("Denied %s.", e.GetTool()))
	}
	return c.show(response, err, fmt.Sprintf("Approved %s: %s, %s (%s).", e.GetTool(), word(g.GetScope(), scopePrefix), reach(g), g.GetId()))
}

func reach(g *pb.Grant) string {
	covers := "this exact call"
	switch r := g.GetReach(); {
	case g.GetArgumentsPatch() != "":
		covers = "this call, edited by " + cell(g.GetArgumentsPatch(), 80)
	case r.GetWholeTool():
		covers = "any call"
	case len(r.GetCommandPrefix()) > 0:
		covers = text.VisibleLine(strings.Join(r.GetCommandPrefix(), " ")) + " …"
	}
	if g.GetReach().GetLeaveGuard() {
		covers += ", outside guards too"
	}
	if g.GetApprover() != "" && g.GetScope() != tool.Once {
		covers += ", if " + text.VisibleLine(g.GetApprover()) + " may decide it"
	}
	return covers
}
