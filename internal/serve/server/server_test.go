package server_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

// reason is the ErrorInfo's reason, which every status must have.
func reason(err error) string {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return info.GetReason()
		}
	}
	return fmt.Sprint(err)
}

// knock sends an empty request to any kind of RPC.
func knock(t *testing.T, conn *grpc.ClientConn, method string) error {
	ctx, cancel := context.WithTimeout(t.Context(), st.Patience)
	defer cancel()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	st.Must(t, err)
	_, _ = stream.SendMsg(&emptypb.Empty{}), stream.CloseSend()
	return stream.RecvMsg(&emptypb.Empty{})
}

func TestEveryRPCHasARoleAndKeepsToIt(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.With(func(o *daemon.Options) { o.Listen = []string{"127.0.0.1:0"} }))
	s.Execute("payment", "{}", st.In(&pb.Session{Id: "open"})) // So that a watch has something to send.
	socket, tcp := s.Addresses[0], s.Addresses[1]
	st.WaitServing(t, st.Dial(t, tcp, ""))
	methods := []string{"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"}
	declared := pb.File_toolsidecar_v1_sidecar_proto.Services().Get(0).Methods()
	for i := range declared.Len() {
		methods = append(methods, "/toolsidecar.v1.SidecarService/"+string(declared.Get(i).Name()))
	}
	const operators = "ApproveEscalation ListEscalations WatchEscalations ListGrants RevokeGrant CreateConsoleLink InstallTool RemoveTool ListInstalledTools " +
		"LiftDenial ResolveCall AcceptJournalLoss ListQuotas UndoCall EraseCalls"
	for _, method := range methods {
		denied := func(address, token string) bool {
			code := status.Code(knock(t, st.Dial(t, address, token), method))
			return code == codes.PermissionDenied || code == codes.Unauthenticated
		}
		forOperator := strings.Contains(operators, method[strings.LastIndex(method, "/")+1:])
		st.Equal(t, method+" without a token", reason(knock(t, st.Dial(t, tcp, ""), method)), "TOKEN_REQUIRED")
		st.Equal(t, method+" with a wrong one", reason(knock(t, st.Dial(t, socket, "wrong"), method)), "BAD_TOKEN")
		st.Equal(t, method+" is denied on the socket", denied(socket, ""), forOperator)
		st.Equal(t, method+" is denied to the agent", denied(tcp, s.Tokens.Agent), forOperator)
		st.Equal(t, method+" is denied to the operator", denied(tcp, s.Tokens.Operator), false)
	}
}

func TestProgrammersMistakesAreStatusesWithErrorInfo(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	_, err := s.Client.ExecuteTool(t.Context(), st.Request("echo", "{}", st.Attempts(11)))
	st.Equal(t, "too many attempts", fmt.Sprint(status.Code(err), " ", reason(err)), "InvalidArgument INVALID_FIELD")
	st.Equal(t, "the field is named", strings.Contains(err.Error(), "max_attempts"), true)
	_, err = s.Client.GetCall(t.Context(), &pb.GetCallRequest{ExecutionId: "none"})
	st.Equal(t, "an unknown call", reason(err), "NOT_FOUND")
	_, err = s.Client.ListCalls(t.Context(), &pb.ListCallsRequest{PageToken: "?"})
	st.Equal(t, "a bad page token", reason(err), "BAD_PAGE_TOKEN")
}

func TestCallsArePagedInOrderAndCanBeFollowed(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	for i := range 7 {
		s.Execute("echo", fmt.Sprintf(`{"n":%d}`, i), st.In(&pb.Session{Id: fmt.Sprint(i % 2)}))
	}
	read := func(request *pb.ListCallsRequest) (all, follow string) {
		for more := true; more; more = request.GetPageToken() != "" {
			page, err := s.Client.ListCalls(t.Context(), request)
			st.Must(t, err)
			for _, call := range page.GetCalls() {
				all += call.GetArguments()[5:6]
			}
			request.PageToken, follow = page.GetNextPageToken(), page.GetFollowToken()
		}
		return all, follow
	}
	all, follow := read(&pb.ListCallsRequest{PageSize: 2})
	st.Equal(t, "all calls", all, "0123456")
	all, _ = read(&pb.ListCallsRequest{PageSize: 2, SessionId: "1", NewestFirst: true})
	st.Equal(t, "a session's, newest first", all, "531")
	s.Execute("echo", `{"n":7}`)
	all, _ = read(&pb.ListCallsRequest{PageToken: follow})
	st.Equal(t, "what came since", all, "7")
}
