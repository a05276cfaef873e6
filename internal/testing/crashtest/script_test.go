package crashtest

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path"
	"sync"
	"testing"

	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// A stubborn model sends its script again after each kill, under its key or rewritten, and swallows every error that it can.
func TestScriptPaysEachOrderOnceAcrossKills(t *testing.T) {
	st.NotQuick(t, "kills the real binary")
	const orders = 60
	var (
		mu      sync.Mutex
		paid    = map[string]int{}
		r       = rand.New(rand.NewPCG(*seed, 1))
		sidecar *st.Served
		kills   int
	)
	bank := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		order := path.Base(request.URL.Path)
		if request.Method == http.MethodGet {
			fmt.Fprint(w, map[bool]string{true: "refunded", false: "open"}[paid[order] > 0])
			return
		}
		kill := kills < *rounds/3 && r.IntN(5) == 0
		if !kill || r.IntN(2) == 0 {
			paid[order]++
		}
		if kill {
			kills++
			sidecar.Kill()
		}
	}))
	defer bank.Close()
	config := st.WriteFile(t, "sidecar.yaml", fmt.Sprintf(`
policy: {default: allow}
egress: {allow_internal: [%q]}
tools: {remote_trigger: {timeout: 1s, verify: {tool: remote_trigger, arguments: '{"url": args.url, "method": "GET"}', applied: 'string(output.body).contains("refunded")', delay: 1s}}}`,
		bank.Listener.Addr()))
	state, workspace := st.ShortDir(t), t.TempDir()
	refund := fmt.Sprintf("tools.remote_trigger({method: 'POST', url: '%s/' + n})", bank.URL)
	scripts := []string{
		fmt.Sprintf("await Promise.allSettled(Array.from({length: %d}, (_, n) => %s))", orders, refund),
		fmt.Sprintf("for (let n = 0; n < %d; n++) try { await %s } catch {}", orders, refund),
	}
	tries, version := 0, 0
	for finished := false; !finished; {
		mu.Lock()
		sidecar = st.Serve(t, exec.Command(st.Binary(t), "serve", "--config", config, "--workspace", workspace, "--state-dir", state), state) //nolint:noctx // Serve stops it.
		mu.Unlock()
		st.Eventually(t, "the script finishes, or the sidecar dies", func() bool {
			if tries++; tries%2 == 0 {
				version++
			}
			response, err := sidecar.Client.ExecuteTool(t.Context(), st.Request("run_script", fmt.Sprintf(`{"code": %q}`, scripts[version%2]), st.Key(fmt.Sprint(version))))
			finished = response.GetResult().GetStatus() == tool.OK
			return finished || err != nil
		})
	}
	mu.Lock()
	defer mu.Unlock()
	t.Logf("%d kills, %d tries", kills, tries)
	for n := range orders {
		st.Equal(t, fmt.Sprint("payments of order ", n), paid[fmt.Sprint(n)], 1)
	}
}
