package apis_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os/exec"
	"sync/atomic"
	"testing"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

var rounds = flag.Int("rounds", 12, "how many refunds the stubborn model makes")

// The model repeats each refund until it is OK: under its old key, under a new one, or in a new session.
func TestStubbornModelPaysEachRefundOnceWithNoVerifierAndNoOperator(t *testing.T) {
	st.NotQuick(t, "kills the real binary")
	t.Parallel()
	var (
		p       payments
		sidecar atomic.Pointer[st.Served]
		// before and after hold the faults that the next requests meet, on either side of the payment.
		before, after = make(chan string, 2), make(chan string, 2)
		kills, sends  int
	)
	meet := func(faults chan string, w http.ResponseWriter) bool {
		select {
		case fault := <-faults:
			switch fault {
			case "kill":
				sidecar.Load().Kill()
			case "cut":
				panic(http.ErrAbortHandler)
			case "gateway":
				w.WriteHeader(http.StatusGatewayTimeout)
			case "running":
				w.Header().Set("Retry-After", "0.01")
				w.WriteHeader(http.StatusConflict)
			}
			return true
		default:
			return false
		}
	}
	pay := p.handler(func(_ int, w http.ResponseWriter) bool { return meet(after, w) })
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if !meet(before, w) {
			pay(w, r)
		}
	})
	state, workspace, config := st.ShortDir(t), t.TempDir(), st.WriteFile(t, "sidecar.yaml", allow+shop(url, keyed))
	start := func() {
		sidecar.Store(st.Serve(t, exec.Command(st.Binary(t), "serve", "--state-dir", state, "--workspace", workspace, "--config", config), state)) //nolint:noctx // Serve stops it.
	}
	start()
	random := rand.New(rand.NewPCG(1, 2))
	for order := range *rounds {
		fault := []string{"kill", "cut", "kill", "gateway"}[order%4]
		if order%3 == 0 {
			before <- fault
		} else if after <- fault; order%3 == 1 {
			after <- "running"
		}
		session, key := fmt.Sprint(order), "first"
		for try := 0; ; try++ {
			sends++
			response, err := sidecar.Load().Client.ExecuteTool(t.Context(),
				st.Request(refund, fmt.Sprintf(`{"order":%d}`, order), st.Key(key), st.In(&pb.Session{Id: session, Principal: "ann"})))
			if response.GetResult().GetStatus() == tool.OK {
				break
			}
			if try == 4 {
				t.Fatalf("order %d is stuck after %s: %v %v", order, fault, response, err)
			}
			if err != nil {
				<-sidecar.Load().Exited
				kills++
				start()
			}
			switch random.IntN(3) {
			case 0:
				session += "-new"
			case 1:
				key += "-new"
			}
		}
		st.Equal(t, fmt.Sprint("the payments of order ", order), p.times(order), 1)
	}
	unresolved, err := sidecar.Load().Client.ListCalls(t.Context(), &pb.ListCallsRequest{Unresolved: true})
	st.Must(t, err)
	st.Equal(t, "calls that wait for an operator", len(unresolved.GetCalls()), 0)
	t.Logf("%d refunds were paid once each, with %d calls and %d kills", *rounds, sends, kills)
}
