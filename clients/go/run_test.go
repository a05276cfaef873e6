package toolsidecar_test

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"testing"

	toolsidecar "github.com/toolsidecar/toolsidecar/clients/go"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestFunctionOutlivesARestartButNotACancel(t *testing.T) {
	t.Parallel()
	state, workspace := st.ShortDir(t), t.TempDir()
	start := func() *exec.Cmd {
		cmd := exec.Command(st.Binary(t), "serve", "--workspace", workspace, "--state-dir", state) //nolint:noctx // Serve stops it.
		st.Serve(t, cmd, state)
		return cmd
	}
	sidecar := start()
	c := must(toolsidecar.Dial(t.Context(), toolsidecar.Options{StateDir: state}))
	defer c.Close()
	entered, release, ended := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	st.Must(t, toolsidecar.Register(c, toolsidecar.Tool{Name: "pay"}, func(ctx context.Context, _ struct{ N bool }) (string, error) {
		entered <- struct{}{}
		select {
		case <-release:
		case <-ctx.Done():
		}
		ended <- ctx.Err()
		return "paid", ctx.Err()
	}))
	for _, cancelled := range []bool{false, true} {
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan struct{})
		go func() {
			defer close(done)
			result, err := c.Session(toolsidecar.SessionOptions{}).Execute(ctx, toolsidecar.Call{Tool: "pay", Arguments: fmt.Sprintf(`{"N": %t}`, cancelled)})
			if cancelled != errors.Is(err, context.Canceled) || !cancelled && (result.GetStatus() != tool.OK || result.GetText() != "paid") {
				t.Errorf("got %v, %v", result, err)
			}
		}()
		<-entered
		st.Must(t, sidecar.Process.Kill())
		if cancelled {
			cancel()
		} else {
			close(release)
		}
		st.Equal(t, "the function was cancelled", <-ended != nil, cancelled)
		sidecar = start()
		<-done
		cancel()
		release = make(chan struct{})
	}
}
