package toolsidecar_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	toolsidecar "github.com/toolsidecar/toolsidecar/clients/go"
	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
)

// serve stands for `sidecar serve`.
func serve() (stateDir string, stop func()) {
	dir := must(os.MkdirTemp("", "sc"))
	d := must(daemon.Start(context.Background(), daemon.Options{StateDir: dir, Log: slog.New(slog.DiscardHandler)}))
	return dir, func() { _, _ = d.Stop(context.Background()), os.RemoveAll(dir) }
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A program that holds the operator's token can approve its agent's calls.
func ExampleSession_Execute() {
	stateDir, stop := serve()
	defer stop()
	ctx := context.Background()
	client := must(toolsidecar.Dial(ctx, toolsidecar.Options{StateDir: stateDir, Operator: true}))
	defer client.Close()

	type refund struct {
		Order int `json:"order" jsonschema:"The order's number."`
	}
	err := toolsidecar.Register(client, toolsidecar.Tool{Name: "refund", NeedsApproval: true},
		func(_ context.Context, r refund) (string, error) { return fmt.Sprint("Refunded order ", r.Order), nil })
	if err != nil {
		panic(err)
	}
	session := client.Session(toolsidecar.SessionOptions{OnEscalation: func(ctx context.Context, e *pb.Escalation) error {
		fmt.Println("approving", e.GetTool(), e.GetArguments())
		_, err := client.ApproveEscalation(ctx, &pb.ApproveEscalationRequest{
			EscalationId: e.GetId(), Decision: pb.ApprovalDecision_APPROVAL_DECISION_APPROVE,
		})
		return err
	}})
	for range 2 {
		result := must(session.Execute(ctx, toolsidecar.Call{Tool: "functions.Refund", Arguments: "{'order': '17'}", IdempotencyKey: "order-17"}))
		fmt.Println(result.GetText(), result.GetReplayed())
	}
	// Output:
	// approving refund {"order":17}
	// Refunded order 17 false
	// Refunded order 17 true
}
