package sidecartest

import (
	"bufio"
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"google.golang.org/grpc"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/store/statedir"
)

// Served is the real binary, running `sidecar serve`. It is stopped when the test ends.
type Served struct {
	Cmd *exec.Cmd
	// Greeting is what it printed at the start.
	Greeting string
	Address  string
	Conn     *grpc.ClientConn
	Client   pb.SidecarServiceClient
	// Exited is closed once the process has ended.
	Exited chan struct{}

	mu  sync.Mutex
	log bytes.Buffer
}

// Serve starts cmd, a `sidecar serve` on the state folder, and waits until it is SERVING.
func Serve(t testing.TB, cmd *exec.Cmd, stateDir string) *Served {
	t.Helper()
	s := &Served{Cmd: cmd, Exited: make(chan struct{})}
	stdout, writer := io.Pipe()
	cmd.Stdout, cmd.Stderr = writer, s
	Must(t, cmd.Start())
	go func() {
		_ = cmd.Wait() // The state stays in cmd.
		writer.Close()
		close(s.Exited)
	}()
	t.Cleanup(func() { s.Signal(syscall.SIGCONT); s.Signal(syscall.SIGTERM); <-s.Exited })
	for lines := bufio.NewScanner(stdout); !strings.Contains(s.Greeting, "grpcurl "); s.Greeting += lines.Text() + "\n" {
		if !lines.Scan() {
			t.Fatalf("the sidecar did not start: %s", s.Log())
		}
	}
	go io.Copy(io.Discard, stdout) //nolint:errcheck // It ends with the process.
	var err error
	s.Address, err = statedir.Dir(stateDir).Address()
	Must(t, err)
	s.Conn = Dial(t, s.Address, "")
	s.Client = pb.NewSidecarServiceClient(s.Conn)
	WaitServing(t, s.Conn)
	return s
}

// Signal sends a signal, if the process still runs.
func (s *Served) Signal(signal os.Signal) { _ = s.Cmd.Process.Signal(signal) }

// Kill sends SIGKILL and waits for the end.
func (s *Served) Kill() {
	s.Signal(syscall.SIGKILL)
	<-s.Exited
	s.Conn.Close()
}

func (s *Served) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.Write(p)
}

// Log returns the sidecar's standard error so far.
func (s *Served) Log() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.String()
}

// WriteFile writes a file into a new temporary folder and returns its path.
func WriteFile(t testing.TB, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}
