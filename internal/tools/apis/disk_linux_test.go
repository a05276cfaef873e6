package apis_test

import (
	"fmt"
	"net/http"
	"os/exec"
	"sync/atomic"
	"testing"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestDiskThatFillsDuringAPaymentPaysItOnce(t *testing.T) {
	t.Parallel()
	var (
		p       payments
		sidecar atomic.Pointer[st.Served]
	)
	url := serve(t, p.handler(func(n int, _ http.ResponseWriter) bool {
		if n == 1 {
			sidecar.Load().FillDisk(t)
		}
		return false
	}))
	state, config := st.ShortDir(t), st.WriteFile(t, "sidecar.yaml", allow+shop(url, keyed))
	start := func() {
		sidecar.Store(st.Serve(t, exec.Command(st.Binary(t), "serve", "--state-dir", state, "--config", config), state)) //nolint:noctx // Serve stops it.
	}
	execute := func(name, arguments string) *pb.ToolResult {
		response, err := sidecar.Load().Client.ExecuteTool(t.Context(), st.Request(name, arguments))
		st.Must(t, err)
		return response.GetResult()
	}
	start()
	st.Want(t, execute(refund, `{"order":1}`), tool.OK)
	st.Want(t, execute(refund, `{"order":1}`), tool.Refused, "journal")
	st.Want(t, execute(refund, `{"order":2}`), tool.Refused, "journal")
	sidecar.Load().Kill()
	start()
	st.Want(t, execute(refund, `{"order":1}`), tool.OK)
	st.Equal(t, "the payments of each order", fmt.Sprint(p.times(1), p.times(2)), "1 0")
}
