package mcpserver_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestTwoHundredRefundsTakeOneScriptAndOneApproval(t *testing.T) {
	t.Parallel()
	const orders = 200
	var listed []string
	for n := range orders {
		listed = append(listed, fmt.Sprintf(`{"order":%d,"amount":19.99}`, 1234567890123456000+n))
	}
	list := st.Tool(tool.Spec{Name: "list_orders", ReadOnly: true}, func(context.Context, *tool.Call) (tool.Output, error) {
		return tool.Output{JSON: []byte("[" + strings.Join(listed, ",") + "]")}, nil
	})
	s := st.Start(t, st.Tools(list))
	c := connect(t, stdio(t, "--state-dir", string(s.Dir)), "2025-06-18")
	result := make(chan string)
	go func() {
		result <- c.call("run_script", `{"code": "const all = await tools.list_orders(); await Promise.all(all.map(o => tools.payment(o))); return all.length"}`)
	}()
	s.Pending()
	waiting, err := s.Operator.ListEscalations(t.Context(), &pb.ListEscalationsRequest{PageSize: 1000})
	st.Must(t, err)
	s.Decide(waiting.GetEscalations()[0], func(r *pb.ApproveEscalationRequest) {
		for _, e := range waiting.GetEscalations()[1:] {
			r.MoreEscalationIds = append(r.MoreEscalationIds, e.GetId())
		}
	})
	answer := <-result
	for _, wait, running := strings.Cut(answer, "call wait_call "); running; _, wait, running = strings.Cut(answer, "call wait_call ") {
		answer = c.call("wait_call", wait[:strings.Index(wait, "}")+1])
	}
	st.Equal(t, "the answer starts well", strings.HasPrefix(answer, "200\n\nCalls: 201 OK."), true)
	st.Equal(t, "payments", s.Runs("payment"), orders)
	for n, call := range s.Seen("payment") {
		st.Equal(t, "a payment", string(call.Arguments), listed[n])
	}
}
