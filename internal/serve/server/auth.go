package server

import (
	"context"
	"crypto/subtle"
	"net/http"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
)

// Role is what a caller may do. Each role may do all that a lower one may.
type Role int

// The roles. The zero value is none, so an RPC that is missing from the table is refused.
const (
	Anyone Role = iota + 1
	Agent
	Operator
)

var roles = map[string]Role{
	"/grpc.health.v1.Health/Check":                                   Anyone,
	"/grpc.health.v1.Health/List":                                    Anyone,
	"/grpc.health.v1.Health/Watch":                                   Anyone,
	"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo":      Agent,
	"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": Agent,

	pb.SidecarService_ExecuteTool_FullMethodName:        Agent,
	pb.SidecarService_Respond_FullMethodName:            Agent,
	pb.SidecarService_ReviewMessage_FullMethodName:      Agent,
	pb.SidecarService_ParseCalls_FullMethodName:         Agent,
	pb.SidecarService_CheckTool_FullMethodName:          Agent,
	pb.SidecarService_ListTools_FullMethodName:          Agent,
	pb.SidecarService_ServeTools_FullMethodName:         Agent,
	pb.SidecarService_GetCall_FullMethodName:            Agent,
	pb.SidecarService_GetOutput_FullMethodName:          Agent,
	pb.SidecarService_ListCalls_FullMethodName:          Agent,
	pb.SidecarService_ExecuteBatch_FullMethodName:       Agent,
	pb.SidecarService_Interrupt_FullMethodName:          Agent,
	pb.SidecarService_StreamBuild_FullMethodName:        Agent,
	pb.SidecarService_RecordContext_FullMethodName:      Agent,
	pb.SidecarService_CloseSession_FullMethodName:       Agent,
	pb.SidecarService_GetEscalation_FullMethodName:      Agent,
	pb.SidecarService_WithdrawEscalation_FullMethodName: Agent,

	pb.SidecarService_ApproveEscalation_FullMethodName:  Operator,
	pb.SidecarService_ListEscalations_FullMethodName:    Operator,
	pb.SidecarService_WatchEscalations_FullMethodName:   Operator,
	pb.SidecarService_LiftDenial_FullMethodName:         Operator,
	pb.SidecarService_ListGrants_FullMethodName:         Operator,
	pb.SidecarService_InstallTool_FullMethodName:        Operator,
	pb.SidecarService_RemoveTool_FullMethodName:         Operator,
	pb.SidecarService_ListInstalledTools_FullMethodName: Operator,
	pb.SidecarService_ResolveCall_FullMethodName:        Operator,
	pb.SidecarService_AcceptJournalLoss_FullMethodName:  Operator,
	pb.SidecarService_UndoCall_FullMethodName:           Operator,
	pb.SidecarService_EraseCalls_FullMethodName:         Operator,
	pb.SidecarService_ListQuotas_FullMethodName:         Operator,
	pb.SidecarService_RevokeGrant_FullMethodName:        Operator,
	pb.SidecarService_CreateConsoleLink_FullMethodName:  Operator,
}

// forApprovers holds all that an approver's token opens. Each handler keeps to what is the approver's.
var forApprovers = map[string]bool{
	pb.SidecarService_ApproveEscalation_FullMethodName: true,
	pb.SidecarService_GetEscalation_FullMethodName:     true,
	pb.SidecarService_ListEscalations_FullMethodName:   true,
	pb.SidecarService_WatchEscalations_FullMethodName:  true,
	pb.SidecarService_ResolveCall_FullMethodName:       true,
	pb.SidecarService_GetCall_FullMethodName:           true,
	pb.SidecarService_ListCalls_FullMethodName:         true,
	pb.SidecarService_CreateConsoleLink_FullMethodName: true,
}

// Tokens are the bearer tokens of the two roles, and of the approvers.
type Tokens struct {
	Agent, Operator string
	// Latest, if set, gives the tokens that have replaced these. It is asked at every request.
	Latest func() Tokens
	// Approvers, if set, gives each approver's token by name. It is asked about every other token.
	Approvers func() map[string]string
}

func (t Tokens) current() Tokens {
	if t.Latest == nil {
		return t
	}
	latest := t.Latest()
	latest.Approvers = t.Approvers
	return latest
}

func bears(authorization, want string) bool {
	scheme, token, _ := strings.Cut(authorization, " ")
	return strings.EqualFold(scheme, "bearer") && want != "" && subtle.ConstantTimeCompare([]byte(strings.TrimSpace(token)), []byte(want)) == 1
}

// approverOf returns the name of the approver whose token an Authorization header holds, or "".
func (t Tokens) approverOf(authorization string) string {
	if t.Approvers != nil {
		for name, token := range t.Approvers() {
			if bears(authorization, token) {
				return name
			}
		}
	}
	return ""
}

// A decider is a caller with the operator's token or an approver's.
type decider struct {
	// approver is empty for the operator.
	approver string
	// valid reports whether that token is still theirs.
	valid func() bool
}

type deciderKey struct{}

// actor is whoever made the RPC. Only the operator may claim a name.
func actor(ctx context.Context, claimed string) approval.Actor {
	if d, _ := ctx.Value(deciderKey{}).(decider); d.approver != "" {
		return approval.Actor{Name: d.approver, Approver: true}
	}
	return approval.Actor{Name: claimed}
}

// stillValid reports whether the token of the operator or approver who made the RPC is still in force.
func stillValid(ctx context.Context) bool {
	d, ok := ctx.Value(deciderKey{}).(decider)
	return ok && d.valid()
}

var errBadToken = fault(codes.Unauthenticated, "BAD_TOKEN", `the token is wrong; send "authorization: Bearer TOKEN" with the agent's, the operator's or an approver's token`)

func (t Tokens) authorizeApprover(ctx context.Context, method, authorization string) (context.Context, error) {
	name := t.approverOf(authorization)
	switch {
	case name == "":
		return nil, errBadToken
	case !forApprovers[method]:
		return nil, fault(codes.PermissionDenied, "NOT_FOR_APPROVERS", "%s is an approver, who can only see and decide escalations and unknown calls", name)
	}
	return context.WithValue(ctx, deciderKey{}, decider{name, func() bool { return t.approverOf(authorization) == name }}), nil
}

// RoleOf returns the role that the value of an Authorization header gives: Anyone if it is wrong.
func (t Tokens) RoleOf(authorization string) Role {
	t = t.current()
	switch {
	case bears(authorization, t.Operator):
		return Operator
	case bears(authorization, t.Agent):
		return Agent
	}
	return Anyone
}

// Require lets through only HTTP requests with a token that has the role.
func (t Tokens) Require(role Role, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if t.RoleOf(r.Header.Get("Authorization")) < role {
			w.Header().Set("WWW-Authenticate", "Bearer")
			file := map[Role]string{Agent: "agent.token", Operator: "operator.token"}[role]
			http.Error(w, `send "Authorization: Bearer TOKEN" with the token in the state folder's `+file, http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (t Tokens) authorize(ctx context.Context) (context.Context, error) {
	method, _ := grpc.Method(ctx)
	need, declared := roles[method]
	if !declared {
		return nil, fault(codes.PermissionDenied, "NO_ROLE", "%s has no declared role", method)
	}
	now := t.current() // Also for a caller with no token, so that a new one is redacted from its call.
	have := Anyone
	if header := metadata.ValueFromIncomingContext(ctx, "authorization"); len(header) > 0 {
		if have = now.RoleOf(header[0]); have == Anyone && need != Anyone {
			return now.authorizeApprover(ctx, method, header[0])
		}
		if need == Operator {
			ctx = context.WithValue(ctx, deciderKey{}, decider{valid: func() bool { return t.RoleOf(header[0]) == Operator }})
		}
	} else if p, ok := peer.FromContext(ctx); ok && p.LocalAddr != nil && p.LocalAddr.Network() == "unix" {
		have = Agent
	}
	switch {
	case have >= need:
		return ctx, nil
	case have == Anyone:
		return nil, fault(codes.Unauthenticated, "TOKEN_REQUIRED", `over TCP, send "authorization: Bearer TOKEN" with the token in the state folder's agent.token`)
	default:
		return nil, fault(codes.PermissionDenied, "OPERATOR_REQUIRED", `this RPC is the operator's; send "authorization: Bearer TOKEN" with the token in the state folder's operator.token`)
	}
}
