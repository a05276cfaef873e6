package toolsidecar_test

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	toolsidecar "github.com/toolsidecar/toolsidecar/clients/go"
	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func dial(t *testing.T, s *st.Sidecar) *toolsidecar.Client {
	t.Helper()
	c, err := toolsidecar.Dial(t.Context(), toolsidecar.Options{StateDir: string(s.Dir)})
	st.Must(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func execute(t *testing.T, session *toolsidecar.Session, call toolsidecar.Call) *pb.ToolResult {
	t.Helper()
	result, err := session.Execute(t.Context(), call)
	st.Must(t, err)
	return result
}

// counting registers a function that counts its runs.
func counting(t *testing.T, c *toolsidecar.Client, spec toolsidecar.Tool) *atomic.Int32 {
	t.Helper()
	runs := new(atomic.Int32)
	st.Must(t, toolsidecar.Register(c, spec, func(context.Context, struct{}) (string, error) { return fmt.Sprint("mine ", runs.Add(1)), nil }))
	return runs
}

func TestTypedFunctionGetsRepairedArgumentsAndItsCallersContext(t *testing.T) {
	t.Parallel()
	type user struct{}
	type order struct {
		ID int64 `json:"order_id"`
	}
	c := dial(t, st.Start(t))
	st.Must(t, toolsidecar.Register(c, toolsidecar.Tool{Name: "find"}, func(ctx context.Context, o order) ([]any, error) {
		call := toolsidecar.CallFrom(ctx)
		return []any{o.ID, ctx.Value(user{}), call.GetIdempotencyKey(), call.GetSession().GetId()}, nil
	}))
	session := c.Session(toolsidecar.SessionOptions{ID: "s"})
	results, err := session.ExecuteBatch(context.WithValue(t.Context(), user{}, "ann"), toolsidecar.Batch{
		IdempotencyKey: "k", Calls: []*pb.BatchCall{{Tool: "Find", Arguments: `{orderId: "9007199254740993"}`}, {Tool: "list_dir"}},
	})
	st.Must(t, err)
	st.Want(t, results[0].Result, tool.OK, `[9007199254740993,"ann","k#0","s"]`)
	st.Want(t, results[1].Result, tool.Refused, "not available")
	tools, err := session.Tools(t.Context(), "")
	st.Must(t, err)
	st.Equal(t, "tools", len(tools), 1)
	st.Want(t, execute(t, c.Session(toolsidecar.SessionOptions{Builtins: []string{"*"}}), toolsidecar.Call{Tool: "list_dir"}), tool.OK)
}

func TestErrorsPanicsAndUnsendableCallsAreResults(t *testing.T) {
	t.Parallel()
	c := dial(t, st.Start(t))
	st.Must(t, toolsidecar.Register(c, toolsidecar.Tool{Name: "act"}, func(ctx context.Context, args map[string]string) (string, error) {
		switch {
		case args["do"] == "panic":
			panic("oh no")
		case args["do"] == "flood":
			return strings.Repeat("x", 33<<20), nil
		case toolsidecar.CallFrom(ctx).GetAttempt() == 1:
			return "", fmt.Errorf("shop: %w", &toolsidecar.ToolError{Category: tool.RateLimit, Retryable: true})
		}
		return "second try", nil
	}))
	act := func(arguments string) *pb.ToolResult {
		return execute(t, c.Session(toolsidecar.SessionOptions{}), toolsidecar.Call{Tool: "act", Arguments: arguments})
	}
	st.Want(t, act(`{"do": "panic"}`), tool.Failed, "oh no")
	st.Want(t, act(`{"do": "flood"}`), tool.Failed, "32 MiB")
	st.Want(t, act("\xff"), tool.Refused, "UTF-8")
	st.Want(t, act(strings.Repeat(" ", 33<<20)), tool.Refused, "too large")
	st.Want(t, act(`{}`), tool.OK, "second try")
}

func TestUnsendableCallsOfABatchAreRefusedInPlace(t *testing.T) {
	t.Parallel()
	c := dial(t, st.Start(t))
	runs := counting(t, c, toolsidecar.Tool{Name: "act"})
	calls := []*pb.BatchCall{
		{CallId: "a", Tool: "act", Arguments: "\xff"},
		{CallId: "b", Tool: "tool_call", Arguments: `{"calls": [{"name": "act"}, {"name": "act"}]}`},
		{CallId: "c", Tool: "act", Arguments: strings.Repeat(" ", 33<<20)},
		{CallId: "d", Tool: "act"},
		{CallId: "e", Tool: "\xff"},
	}
	results, err := c.Session(toolsidecar.SessionOptions{AllowRepeats: true}).ExecuteBatch(t.Context(), toolsidecar.Batch{Calls: calls})
	st.Must(t, err)
	var got []string
	for _, r := range results {
		got = append(got, cmp.Or(r.Call.GetParentCallId(), r.Call.GetCallId())+" "+cmp.Or(r.Result.GetError().GetCode(), r.Result.GetText()))
	}
	st.Equal(t, "results", strings.Join(got, ", "), "a call_not_encodable, b mine 1, b mine 2, c arguments_too_large, d mine 3, e call_not_encodable")
	st.Equal(t, "runs", runs.Load(), 3)

	results, err = c.Session(toolsidecar.SessionOptions{AllowRepeats: true}).ExecuteBatch(t.Context(), toolsidecar.Batch{Calls: slices.Repeat([]*pb.BatchCall{{Tool: "invented"}}, 257)})
	st.Must(t, err)
	st.Equal(t, "one call too many", results[256].Result.GetError().GetCode(), "too_many_calls")
}

func TestNewTurnRenewsTheTurnsBudget(t *testing.T) {
	t.Parallel()
	c := dial(t, st.Start(t, st.Config("limits: {per_turn: 1}")))
	counting(t, c, toolsidecar.Tool{Name: "act"})
	session := c.Session(toolsidecar.SessionOptions{})
	for range 2 {
		session.NewTurn("")
		st.Want(t, execute(t, session, toolsidecar.Call{Tool: "act"}), tool.OK)
		st.Want(t, execute(t, session, toolsidecar.Call{Tool: "act"}), tool.Refused)
	}
}

func TestPrintedCommandApprovesFromAnyFolder(t *testing.T) {
	c := dial(t, st.Start(t))
	counting(t, c, toolsidecar.Tool{Name: "act", NeedsApproval: true})
	binary := st.Binary(t)
	printed, stderr, err := os.Pipe()
	st.Must(t, err)
	defer printed.Close()
	defer stderr.Close()
	defer func(old *os.File) { os.Stderr = old }(os.Stderr)
	os.Stderr = stderr
	ctx, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	done := make(chan struct{})
	go func() {
		defer close(done)
		line, _ := bufio.NewReader(printed).ReadString('\n')
		_, arguments, _ := strings.Cut(line, ": sidecar ")
		if out, err := exec.CommandContext(ctx, "sh", "-c", `"$0" `+arguments, binary).CombinedOutput(); err != nil {
			cancel(fmt.Errorf("%s: %w: %s", line, err, out))
		}
	}()
	result, _ := c.Session(toolsidecar.SessionOptions{}).Execute(ctx, toolsidecar.Call{Tool: "act"})
	stderr.Close()
	<-done
	st.Must(t, context.Cause(ctx))
	st.Want(t, result, tool.OK)
}

func TestCallWaitsForApprovalAcrossARestartAndRunsOnce(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	c := dial(t, s)
	runs, told := counting(t, c, toolsidecar.Tool{Name: "list_dir", NeedsApproval: true}), 0
	session := c.Session(toolsidecar.SessionOptions{OnEscalation: func(ctx context.Context, e *pb.Escalation) error {
		told++
		s.Restart()
		_, err := s.Operator.ApproveEscalation(ctx, &pb.ApproveEscalationRequest{EscalationId: e.GetId(), Decision: pb.ApprovalDecision_APPROVAL_DECISION_APPROVE})
		return err
	}})
	st.Want(t, execute(t, session, toolsidecar.Call{Tool: "list_dir", IdempotencyKey: "k"}), tool.OK, "mine 1")
	s.Restart()
	st.Equal(t, "replayed", execute(t, session, toolsidecar.Call{Tool: "list_dir", IdempotencyKey: "k"}).GetReplayed(), true)
	st.Want(t, execute(t, c.Session(toolsidecar.SessionOptions{ApprovalWait: -1}), toolsidecar.Call{Tool: "list_dir"}), tool.ApprovalRequired)
	st.Equal(t, "runs", runs.Load(), 1)
	st.Equal(t, "times told", told, 1)
}

func TestEndOfContextInterruptsTheFunction(t *testing.T) {
	t.Parallel()
	c := dial(t, st.Start(t))
	ctx, cancel := context.WithCancel(t.Context())
	stopped := make(chan struct{})
	st.Must(t, toolsidecar.Register(c, toolsidecar.Tool{Name: "hang"}, func(ctx context.Context, _ struct{}) (string, error) {
		cancel()
		<-ctx.Done()
		close(stopped)
		return "", ctx.Err()
	}))
	session, call := c.Session(toolsidecar.SessionOptions{}), toolsidecar.Call{Tool: "hang", IdempotencyKey: "k"}
	_, err := session.Execute(ctx, call)
	st.Equal(t, "error", err, context.Canceled)
	<-stopped
	result := execute(t, session, call)
	st.Want(t, result, tool.OutcomeUnknown, "interrupted")
}

func TestSidecarThatStaysAwayIsAnErrorThatSaysWhatToDo(t *testing.T) {
	s := st.Start(t)
	t.Setenv("SIDECAR_ADDRESS", s.Addresses[0])
	c, err := toolsidecar.Dial(t.Context(), toolsidecar.Options{ReconnectTimeout: time.Millisecond})
	st.Must(t, err)
	defer c.Close()
	s.Stop()
	_, executeErr := c.Session(toolsidecar.SessionOptions{}).Execute(t.Context(), toolsidecar.Call{})
	_, dialErr := toolsidecar.Dial(t.Context(), toolsidecar.Options{})
	for _, err := range []error{executeErr, dialErr} {
		if !errors.Is(err, toolsidecar.ErrUnavailable) || !strings.Contains(err.Error(), "sidecar serve") {
			t.Errorf("got %v", err)
		}
	}
}

func TestTLSFilesComeFromOptionsOrTheEnvironment(t *testing.T) {
	donor := httptest.NewTLSServer(nil) // It brings a certificate for 127.0.0.1.
	donor.Close()
	pair := donor.TLS.Certificates[0]
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	st.Must(t, err)
	file := filepath.Join(t.TempDir(), "all.pem")
	both := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	st.Must(t, os.WriteFile(file, both, 0o600))

	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	st.Must(t, err)
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(&tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAnyClientCert})))
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	t.Setenv("SIDECAR_TLS_CA", file)
	options := toolsidecar.Options{Address: listener.Addr().String(), Token: "t"}
	if _, err := toolsidecar.Dial(t.Context(), options); err == nil {
		t.Error("dialled without a client certificate")
	}
	options.TLSCert, options.TLSKey = file, file
	c, err := toolsidecar.Dial(t.Context(), options)
	st.Must(t, err)
	c.Close()
}

func TestExampleProgramIsInTheDocsAndRuns(t *testing.T) {
	t.Parallel()
	program, err := os.ReadFile(filepath.Join(st.Root(), "examples", "go", "main.go"))
	st.Must(t, err)
	page, err := os.ReadFile(filepath.Join(st.Root(), "docs", "clients.md"))
	st.Must(t, err)
	_, block, _ := strings.Cut(string(page), "```go\n")
	if block, _, _ = strings.Cut(block, "```"); block == "" || !strings.Contains(string(program), block) {
		t.Error("the Go block of docs/clients.md is not part of examples/go/main.go")
	}
	run := exec.CommandContext(t.Context(), st.Binary(t), "run", "--state-dir", st.ShortDir(t), "--", st.Build(t, "./examples/go"))
	run.Dir = t.TempDir()
	out, err := run.CombinedOutput()
	if err != nil || string(out) != "CALL_STATUS_OK Rain in Oslo.\n" {
		t.Errorf("%v: %s", err, out)
	}
}
