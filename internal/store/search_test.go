package store_test

import (
	"database/sql"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

func callIDs(t *testing.T, s *st.Sidecar, request *pb.ListCallsRequest) (ids, follow string) {
	t.Helper()
	for more := true; more; more = request.GetPageToken() != "" {
		page, err := s.Client.ListCalls(t.Context(), request)
		st.Must(t, err)
		for _, call := range page.GetCalls() {
			ids += call.GetResult().GetCallId()
		}
		request.PageToken, follow = page.GetNextPageToken(), page.GetFollowToken()
	}
	return ids, follow
}

func called(id string) st.CallOption { return func(r *pb.ExecuteToolRequest) { r.CallId = id } }

func TestSearchFindsCallsInAllSessions(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.FrozenClock())
	gold := st.In(&pb.Session{Id: "1", Principal: "ana", Labels: map[string]string{"plan": "gold", "land": "de"}})
	s.Execute("counter", `{"name": "M\u00fcller", "said": "\"no\""}`, called("a"), gold)
	s.Advance(time.Hour)
	middle := timestamppb.New(s.Store.Now())
	padding := strings.Repeat("x", 100_000)
	s.Execute("echo", fmt.Sprintf(`{"long": "%s needle %s"}`, padding, padding), called("b"), gold)
	s.Execute("nothing", `{"rate": "100%"}`, called("c"), st.In(&pb.Session{Id: "2", Labels: map[string]string{"plan": "gold"}}))
	for _, c := range []struct {
		request *pb.ListCallsRequest
		want    string
	}{
		{&pb.ListCallsRequest{Query: "MÜLLER"}, "a"},
		{&pb.ListCallsRequest{Query: `"no"`}, "a"},
		{&pb.ListCallsRequest{Query: "run 1"}, "a"},
		{&pb.ListCallsRequest{Query: "Needle"}, "b"},
		{&pb.ListCallsRequest{Query: "%"}, "c"},
		{&pb.ListCallsRequest{Labels: map[string]string{"plan": "gold"}, PageSize: 1, NewestFirst: true}, "cba"},
		{&pb.ListCallsRequest{Labels: map[string]string{"plan": "gold", "land": "de"}, PageSize: 1}, "ab"},
		{&pb.ListCallsRequest{Labels: map[string]string{"land": ""}}, ""},
		{&pb.ListCallsRequest{UntilTime: middle}, "a"},
		{&pb.ListCallsRequest{SinceTime: middle, Principal: "ana"}, "b"},
	} {
		got, _ := callIDs(t, s, proto.CloneOf(c.request))
		st.Equal(t, c.request.String(), got, c.want)
	}
}

func TestFollowerMissesNoCallThatCommitsLate(t *testing.T) {
	t.Parallel()
	url := st.Database(t)
	s := st.Start(t, st.OnPostgres(url))
	s.Execute("counter", "{}", called("a"))
	_, follow := callIDs(t, s, &pb.ListCallsRequest{})
	db, err := sql.Open("pgx", url)
	st.Must(t, err)
	defer db.Close()
	peer, err := db.BeginTx(t.Context(), nil)
	st.Must(t, err)
	record, err := proto.Marshal(&pb.Call{Result: &pb.ToolResult{CallId: "b"}})
	st.Must(t, err)
	_, err = peer.ExecContext(t.Context(), `INSERT INTO calls (id, session, parent, tool, status, created, owner, may_write, record) VALUES ('b', '', '', '', 1, $1, '', 0, $2)`,
		time.Now().UnixMicro(), record)
	st.Must(t, err)
	s.Execute("counter", "{}", called("c"))
	listed, _ := callIDs(t, s, &pb.ListCallsRequest{})
	st.Equal(t, "a plain list", listed, "ac")
	before, follow := callIDs(t, s, &pb.ListCallsRequest{PageToken: follow})
	st.Must(t, peer.Commit())
	after, _ := callIDs(t, s, &pb.ListCallsRequest{PageToken: follow})
	st.Equal(t, "what the follower got", before+after, "bc")
}
