package toolsidecar

import (
	"context"
	"iter"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
)

// The methods of this file need the operator's token or an approver's, and ride out a restart.

// ask is persist for one RPC that is safe to repeat. It registers no functions, which an approver may not.
func ask[Request, Response any](ctx context.Context, c *Client, rpc func(context.Context, Request, ...grpc.CallOption) (Response, error), request Request) (response Response, err error) {
	err = c.persistAfter(ctx, func(context.Context) error { return nil }, func() (_ bool, err error) {
		response, err = rpc(ctx, request)
		return false, err
	})
	return response, err
}

// Escalations returns all that the filter matches, oldest first. A nil filter gives the pending ones.
func (c *Client) Escalations(ctx context.Context, filter *pb.ListEscalationsRequest) (all []*pb.Escalation, err error) {
	request := &pb.ListEscalationsRequest{State: pb.EscalationState_ESCALATION_STATE_PENDING}
	if filter != nil {
		request = proto.CloneOf(filter)
	}
	for {
		page, err := ask(ctx, c, c.ListEscalations, request)
		all, request.PageToken = append(all, page.GetEscalations()...), page.GetNextPageToken()
		if err != nil || request.GetPageToken() == "" {
			return all, err
		}
	}
}

// Denials returns the denials that still refuse their calls, in one session or, with "", in all.
func (c *Client) Denials(ctx context.Context, session string) ([]*pb.Escalation, error) {
	all, err := c.Escalations(ctx, &pb.ListEscalationsRequest{State: pb.EscalationState_ESCALATION_STATE_DENIED, SessionId: session})
	return slices.DeleteFunc(all, func(e *pb.Escalation) bool { return e.GetExpireTime().AsTime().Before(time.Now()) }), err
}

// Watch yields the pending escalations, and then each change, until ctx ends. While the sidecar is
// away it keeps trying, and goes on with no gap or duplicate. An error is the last that it yields.
func (c *Client) Watch(ctx context.Context) iter.Seq2[*pb.Escalation, error] {
	return func(yield func(*pb.Escalation, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		for request := (&pb.WatchEscalationsRequest{}); ; {
			err := c.watch(ctx, request, yield)
			if err == nil {
				return
			}
			if status.Code(err) != codes.Unavailable {
				yield(nil, err)
				return
			}
			select {
			case <-time.After(200 * time.Millisecond):
			case <-ctx.Done():
			}
		}
	}
}

// watch follows one stream, and keeps its place in request. It returns nil if yield has had enough.
func (c *Client) watch(ctx context.Context, request *pb.WatchEscalationsRequest, yield func(*pb.Escalation, error) bool) error {
	stream, err := c.WatchEscalations(ctx, proto.CloneOf(request))
	if err != nil {
		return err
	}
	header, _ := stream.Header() // Recv gives the error.
	if start := header.Get("resume-token"); len(start) > 0 {
		request.ResumeToken = start[0]
	}
	for {
		event, err := stream.Recv()
		if err != nil {
			return err
		}
		request.ResumeToken = event.GetResumeToken()
		if !yield(event.GetEscalation(), nil) {
			return nil
		}
	}
}

// Decide approves, edits or denies. The waiting or re-sent call then runs.
func (c *Client) Decide(ctx context.Context, request *pb.ApproveEscalationRequest) (*pb.ApproveEscalationResponse, error) {
	return ask(ctx, c, c.ApproveEscalation, request)
}

// Lift ends a denial, so that its call can ask again.
func (c *Client) Lift(ctx context.Context, escalationID string) error {
	_, err := ask(ctx, c, c.LiftDenial, &pb.LiftDenialRequest{EscalationId: escalationID})
	return err
}

// Withdraw takes back an escalation whose call is no longer wanted. The agent's role is enough.
func (c *Client) Withdraw(ctx context.Context, escalationID string) error {
	_, err := ask(ctx, c, c.WithdrawEscalation, &pb.WithdrawEscalationRequest{EscalationId: escalationID})
	return err
}

// Grants returns the grants that calls can still run on, in one session or, with "", in all.
func (c *Client) Grants(ctx context.Context, session string) (all []*pb.Grant, err error) {
	for request := (&pb.ListGrantsRequest{SessionId: session}); ; {
		page, err := ask(ctx, c, c.ListGrants, request)
		all, request.PageToken = append(all, page.GetGrants()...), page.GetNextPageToken()
		if err != nil || request.GetPageToken() == "" {
			return all, err
		}
	}
}

// Revoke ends a grant.
func (c *Client) Revoke(ctx context.Context, grantID string) error {
	_, err := ask(ctx, c, c.RevokeGrant, &pb.RevokeGrantRequest{GrantId: grantID})
	return err
}

// Quotas returns what the pools of each quota have used.
func (c *Client) Quotas(ctx context.Context) (*pb.ListQuotasResponse, error) {
	return ask(ctx, c, c.ListQuotas, &pb.ListQuotasRequest{})
}

// AcceptLoss lets writes run again after the journal has lost records, and reports whether it had.
func (c *Client) AcceptLoss(ctx context.Context) (wasDamaged bool, err error) {
	response, err := ask(ctx, c, c.AcceptJournalLoss, &pb.AcceptJournalLossRequest{})
	return response.GetWasDamaged(), err
}

// Erase removes all that is stored of a principal or a session, and returns the number of calls.
func (c *Client) Erase(ctx context.Context, request *pb.EraseCallsRequest) (calls int, err error) {
	response, err := ask(ctx, c, c.EraseCalls, request)
	return int(response.GetCalls()), err
}

// Undo takes back what the calls that the request names changed in the workspace. A nil request names the last
// such call. It is sent once, since a second could take back a second call.
func (c *Client) Undo(ctx context.Context, request *pb.UndoCallRequest) (*pb.UndoCallResponse, error) {
	return c.UndoCall(ctx, request)
}

// History yields the recorded calls that the filter, which may be nil, matches. The agent's role is
// enough. An error is the last that it yields.
func (c *Client) History(ctx context.Context, filter *pb.ListCallsRequest) iter.Seq2[*pb.Call, error] {
	return func(yield func(*pb.Call, error) bool) {
		request := &pb.ListCallsRequest{}
		proto.Merge(request, filter)
		for more := true; more; more = request.GetPageToken() != "" {
			page, err := ask(ctx, c, c.ListCalls, request)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, call := range page.GetCalls() {
				if !yield(call, nil) {
					return
				}
			}
			request.PageToken = page.GetNextPageToken()
		}
	}
}
