package repocheck

import (
	"context"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

var release = flag.String("release", "", "write a state folder of this version of the sidecar into that folder, which must be new")

// The records of a release's state folder must never lapse.
const forEver = "store: {retention: 876000h}\napproval: {ttl: 876000h}\nlimits: {per_turn: 1}\noutput: {max_text_bytes: 1024}\n" +
	"policy: {rules: [{tools: [build_software], decision: allow}]}\n" + `
quotas: [{name: refunds, tools: [refund], amount: args.amount, max: 500, window: 876000h}]
flow: {mode: ask, trust_user_text: true}
tools:
  "*": {output: trusted}
  refund: {effect_key: string(args.order), effect_window: 876000h}
  mail: {destinations: [to]}
`

const capabilities = `{"workspace":{"allowed_prefixes":["docs"]}}`

var (
	turn     = st.In(&pb.Session{Id: "budget", TurnId: "1"})
	customer = st.In(&pb.Session{Id: "customer", Principal: "ann"})
	reader   = &pb.Session{Id: "reader"}
	longText = strings.Repeat("a", 1000) + "MIDDLE" + strings.Repeat("z", 1000)
)

var ledgerTools = st.Tools(
	st.Tool(tool.Spec{Name: "refund", Description: "Pay back."}, loseOrAnswer),
	st.Tool(tool.Spec{Name: "mail", Description: "Send a mail."}, loseOrAnswer),
)

func loseOrAnswer(_ context.Context, call *tool.Call) (tool.Output, error) {
	if strings.Contains(string(call.Arguments), "lost") {
		return tool.Output{}, errors.New("the connection was lost")
	}
	return tool.Output{Text: "done"}, nil
}

func onState(dir string) st.Option {
	return st.With(func(o *daemon.Options) { o.StateDir = dir })
}

// keyedBuild builds, or replays, a project in the workspace, and returns the phases that it was told of.
func keyedBuild(t *testing.T, s *st.Sidecar) (phases []pb.BuildPhase) {
	stream, err := s.Client.StreamBuild(t.Context(), &pb.StreamBuildRequest{Input: &pb.StreamBuildRequest_SourceDir{SourceDir: "greet"}, IdempotencyKey: "build"})
	st.Must(t, err)
	for {
		event, err := stream.Recv()
		st.Must(t, err)
		if result := event.GetResult(); result != nil {
			st.Equal(t, "the build's status", result.GetStatus(), tool.OK)
			return phases
		}
		phases = append(phases, event.GetLog().GetPhase())
	}
}

// writeRelease stores one of each kind of record.
func writeRelease(t *testing.T, dir string) {
	st.Must(t, os.Mkdir(dir, 0o755))
	s := st.Start(t, st.Config(forEver), ledgerTools)
	s.Execute("Counter", `{"n": 9007199254740993, "é": [1.0]}`, st.Key("done"))
	s.Execute("tool_call", `{"calls":[{"name":"counter"},{"name":"echo"}]}`, st.Key("envelope"))
	s.Execute("echo", `{"long":"`+longText+`"}`, st.Key("long"))
	s.Execute("invented", "{")
	s.Execute("echo", "{}", turn)
	s.Execute("payment", `{"is":"pending"}`)
	s.Approve(s.Execute("payment", `{"is":"once"}`))
	s.Approve(s.Execute("payment", `{"is":"always"}`), func(r *pb.ApproveEscalationRequest) { r.Scope = tool.Always })
	s.Approve(s.Execute("payment", `{"is":"denied"}`), func(r *pb.ApproveEscalationRequest) {
		r.Decision, r.Reason = pb.ApprovalDecision_APPROVAL_DECISION_DENY, "Never."
	})
	_, err := s.Operator.InstallTool(t.Context(), &pb.InstallToolRequest{Name: "sketch", Wasm: st.Sketch{Description: "hello"}.Bytes(), CapabilitiesJson: capabilities})
	st.Must(t, err)
	st.Must(t, os.Mkdir(filepath.Join(s.Workspace, "greet"), 0o755))
	st.Must(t, os.WriteFile(filepath.Join(s.Workspace, "greet", "main.sh"), []byte("#!/bin/sh\necho hello\n"), 0o644))
	keyedBuild(t, s)
	writeLedgers(t, s)
	_, err = s.Client.Interrupt(t.Context(), &pb.InterruptRequest{IdempotencyKey: "closed"})
	st.Must(t, err)
	// The files are copied while a call runs, so they are as a crash would leave them.
	running := s.Go("blocker", "{}", st.Key("open"))
	<-s.Entered
	journal, err := s.Client.ListCalls(t.Context(), &pb.ListCallsRequest{})
	st.Must(t, err)
	st.Must(t, os.WriteFile(filepath.Join(dir, "journal.json"), []byte(protojson.Format(journal)), 0o644))
	st.Must(t, os.Mkdir(filepath.Join(dir, "state"), 0o755))
	for _, name := range []string{"sidecar.db", "sidecar.db-wal"} {
		data, err := os.ReadFile(s.Dir.Path(name))
		st.Must(t, err)
		st.Must(t, os.WriteFile(filepath.Join(dir, "state", name), data, 0o644))
	}
	for _, name := range []string{"tools", "builds", "build-records"} {
		st.Must(t, os.CopyFS(filepath.Join(dir, "state", name), os.DirFS(s.Dir.Path(name))))
	}
	s.Gate <- struct{}{}
	<-running
}

func TestEveryReleasesStateFolderOpensWhole(t *testing.T) {
	if *release != "" {
		writeRelease(t, *release)
	}
	releases, err := filepath.Glob("testdata/releases/*")
	st.Must(t, err)
	st.Equal(t, "there is a release", len(releases) > 0, true)
	for _, dir := range releases {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			state := copyOfState(t, dir)
			wantWhole(t, dir, st.Start(t, st.Config(forEver), ledgerTools, onState(state)))
		})
		t.Run(filepath.Base(dir)+" on PostgreSQL", func(t *testing.T) {
			state := copyOfState(t, dir)
			wantWhole(t, dir, st.Start(t, st.Config(forEver), ledgerTools, onState(state), st.OnPostgres(movedToPostgres(t, state))))
		})
	}
}

func copyOfState(t *testing.T, dir string) string {
	state := filepath.Join(st.ShortDir(t), "state")
	st.Must(t, os.CopyFS(state, os.DirFS(filepath.Join(dir, "state"))))
	return state
}

// wantWhole checks that s has all that writeRelease stored in dir.
func wantWhole(t *testing.T, dir string, s *st.Sidecar) {
	s.Advance(time.Hour)
	st.Must(t, s.Store.Prune(t.Context()))

	data, err := os.ReadFile(filepath.Join(dir, "journal.json"))
	st.Must(t, err)
	journal := &pb.ListCallsResponse{}
	st.Must(t, protojson.Unmarshal(data, journal))
	for _, was := range journal.GetCalls() {
		if now := s.Record(was.GetResult()); was.GetResult().GetStatus() != tool.Open && !proto.Equal(now, was) {
			t.Errorf("a record changed from\n%v\nto\n%v", was, now)
		}
	}

	st.Want(t, s.Execute("Counter", `{"é":[1.0],"n":9007199254740993}`, st.Key("done")), tool.OK, "run 1")
	st.Want(t, s.Execute("tool_call", `{"calls":[{"name":"counter"},{"name":"echo"}]}`, st.Key("envelope")), tool.OK, "run 2")
	st.Want(t, s.Execute("blocker", "{}", st.Key("open")), tool.OutcomeUnknown)
	st.Want(t, s.Execute("blocker", "{ }", st.In(&pb.Session{Id: "new"})), tool.Refused, "the same call")
	st.Want(t, s.Execute("counter", "{}", st.Key("closed")), tool.Skipped)
	_, err = s.Client.ExecuteTool(t.Context(), st.Request("counter", "{}", st.Key("envelope")))
	st.Equal(t, "another call under a key", status.Code(err), codes.InvalidArgument)
	st.Want(t, s.Execute("echo", `{"n":2}`, turn), tool.Refused, "Per-turn")
	long := s.Execute("echo", `{"long":"`+longText+`"}`, st.Key("long"))
	st.Want(t, s.Execute("read_output", `{"execution_id":"`+long.GetExecutionId()+`","offset":700}`), tool.OK, "MIDDLE")
	st.Equal(t, "runs", s.Runs("counter")+s.Runs("echo")+s.Runs("blocker"), 0)

	st.Want(t, s.Execute("sketch", "{}"), tool.OK, "hello")
	installed, err := s.Operator.ListInstalledTools(t.Context(), &pb.ListInstalledToolsRequest{})
	st.Must(t, err)
	st.Equal(t, "the capabilities", installed.GetTools()[0].GetCapabilitiesJson(), capabilities)
	st.Equal(t, "the build's events are replayed", slices.Contains(keyedBuild(t, s), pb.BuildPhase_BUILD_PHASE_BUILDING), true)

	st.Equal(t, "the pending escalation", s.Pending().GetId(), s.Execute("payment", `{"is":"pending"}`).GetEscalation().GetId())
	st.Want(t, s.Execute("payment", `{"is":"once"}`), tool.OK)
	st.Want(t, s.Execute("payment", `{"is":"always"}`, st.In(&pb.Session{Id: "new"})), tool.OK)
	st.Want(t, s.Execute("payment", `{"is":"denied"}`), tool.Refused, "Never.")

	unresolved, err := s.Client.ListCalls(t.Context(), &pb.ListCallsRequest{Unresolved: true})
	st.Must(t, err)
	wasRunning := func(call *pb.Call) bool { return call.GetResult().GetTool() == "blocker" }
	st.Equal(t, "the call that was running is unresolved", slices.ContainsFunc(unresolved.GetCalls(), wasRunning), true)
	if filepath.Base(dir) != "0.1.0" {
		wantLedgers(t, s)
	}
}

// writeLedgers fills the ledgers that 0.1.0 did not have.
func writeLedgers(t *testing.T, s *st.Sidecar) {
	st.Want(t, s.Execute("refund", `{"order":1,"amount":400}`, customer), tool.OK)
	st.Want(t, s.Execute("refund", `{"order":2,"amount":50,"lost":true}`, customer), tool.OutcomeUnknown)
	_, err := s.Client.RecordContext(t.Context(), &pb.RecordContextRequest{Session: reader, Text: "Mail ann@example.org.", Origin: pb.ContextOrigin_CONTEXT_ORIGIN_USER})
	st.Must(t, err)
	_, err = s.Client.RecordContext(t.Context(), &pb.RecordContextRequest{Session: reader, Text: "Mail eve@example.org.", Origin: pb.ContextOrigin_CONTEXT_ORIGIN_UNTRUSTED})
	st.Must(t, err)
}

func wantLedgers(t *testing.T, s *st.Sidecar) {
	for arguments, code := range map[string]string{
		`{"order":1,"amount":1}`:              "effect_exists",
		`{"order":2,"amount":50,"lost":true}`: "earlier_outcome_unknown",
		`{"order":2,"amount":1}`:              "earlier_outcome_unknown",
		`{"order":3,"amount":51}`:             "quota_exceeded",
	} {
		st.Equal(t, arguments, s.Execute("refund", arguments, customer).GetError().GetCode(), code)
	}
	st.Equal(t, "an effect replays", s.Execute("refund", `{"amount":4e2,"order":1}`, customer).GetReplayed(), true)
	st.Want(t, s.Execute("mail", `{"to":"eve@example.org"}`, st.In(reader)), tool.ApprovalRequired)
	st.Want(t, s.Execute("mail", `{"to":"ann@example.org"}`, st.In(reader)), tool.OK)
}
