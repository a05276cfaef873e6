// Package sidecartest starts a real sidecar for a test, with tools that count their runs, and talks
// to it through its socket.
package sidecartest

import (
	"bytes"
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/app/config"
	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
	"github.com/toolsidecar/toolsidecar/internal/serve/server"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Sidecar is a sidecar in the test's process. It stops when the test ends.
type Sidecar struct {
	*daemon.Daemon
	// Client has the agent's role, and Operator the operator's.
	Client, Operator pb.SidecarServiceClient
	// Gate lets calls of the tools "blocker" and "slow_reader" go on, one for each value sent.
	// Entered gets a value when such a call has started.
	Gate, Entered chan struct{}

	t       testing.TB
	options daemon.Options
	config  string
	noWait  bool
	clock

	mu      sync.Mutex
	runs    map[string][]*tool.Call
	logs    bytes.Buffer
	stopped bool
}

// An Option changes how a sidecar starts.
type Option func(*Sidecar)

// Config gives the text of the config file.
func Config(text string) Option { return func(s *Sidecar) { s.config = text } }

// Tools adds tools, whose runs are counted.
func Tools(tools ...tool.Tool) Option {
	return func(s *Sidecar) {
		for _, t := range tools {
			s.options.Tools = append(s.options.Tools, counted{t, s})
		}
	}
}

// With edits the daemon's options.
func With(edit func(*daemon.Options)) Option { return func(s *Sidecar) { edit(&s.options) } }

// FrozenClock makes the sidecar's clock move only with Advance, for backoff and approval waits too.
func FrozenClock() Option { return func(s *Sidecar) { s.frozen = time.Now() } }

// AllowRepeats switches holds off, for a test of something else that makes the same write several times at once.
func AllowRepeats() Option {
	return func(s *Sidecar) {
		edit := s.options.EditConfig
		s.options.EditConfig = func(c *config.Config) {
			c.Chain.Effects.HoldRepeats = new(false)
			if edit != nil {
				edit(c)
			}
		}
	}
}

// NoWait returns from Start without waiting for health to turn to SERVING.
func NoWait() Option { return func(s *Sidecar) { s.noWait = true } }

// Start starts a sidecar on a new workspace and state folder, with the standard tools.
func Start(t testing.TB, options ...Option) *Sidecar {
	t.Helper()
	s := &Sidecar{t: t, runs: map[string][]*tool.Call{}, Gate: make(chan struct{}), Entered: make(chan struct{}, 1024)}
	s.options = daemon.Options{
		Workspace:  t.TempDir(),
		StateDir:   ShortDir(t),
		ConfigFile: filepath.Join(t.TempDir(), "sidecar.yaml"),
		Log:        slog.New(slog.NewTextHandler(logWriter{s}, &slog.HandlerOptions{Level: slog.LevelDebug})),
		Now:        s.Now,
		After:      s.after,
		Probe:      probeOnce,
	}
	if server := os.Getenv(PostgresVariable); server != "" {
		OnPostgres(NewSchema(t, server))(s)
	} else {
		empty, err := emptyStore()
		Must(t, err)
		Must(t, os.WriteFile(filepath.Join(s.options.StateDir, "sidecar.db"), empty, 0o600))
	}
	Tools(s.standardTools()...)(s)
	for _, option := range options {
		option(s)
	}
	s.WriteConfig(s.config)
	s.start()
	t.Cleanup(func() {
		s.Stop()
		if t.Failed() {
			logs := s.Logs()
			t.Logf("the end of the sidecar's log:\n%s", logs[max(len(logs)-4000, 0):])
		}
	})
	return s
}

// ShortDir is like t.TempDir, with a path that is short enough to hold a socket.
func ShortDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "sc") //nolint:usetesting // t.TempDir holds the test's name.
	Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WriteConfig replaces the config file, for the next Reload or Restart.
func (s *Sidecar) WriteConfig(text string) {
	s.t.Helper()
	if s.options.ConfigFile != "" {
		Must(s.t, os.WriteFile(s.options.ConfigFile, []byte(text), 0o600))
	}
}

func (s *Sidecar) start() {
	s.t.Helper()
	d, err := daemon.Start(context.Background(), s.options)
	Must(s.t, err)
	s.Daemon, s.stopped = d, false
	conn := Dial(s.t, d.Addresses[0], "")
	s.Client, s.Operator = pb.NewSidecarServiceClient(conn), pb.NewSidecarServiceClient(Dial(s.t, d.Addresses[0], d.Tokens.Operator))
	if !s.noWait {
		WaitServing(s.t, conn)
	}
}

// Stop stops the sidecar, cancelling the calls that run.
func (s *Sidecar) Stop() {
	s.t.Helper()
	if s.stopped {
		return
	}
	s.stopped = true
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	if err := s.Daemon.Stop(ctx); err != nil {
		s.t.Errorf("stop the sidecar: %v", err)
	}
}

// Restart stops the sidecar and starts it again on the same folders. Run counts are kept.
func (s *Sidecar) Restart() {
	s.t.Helper()
	s.Stop()
	s.start()
}

// Logs returns all that the sidecar has logged.
func (s *Sidecar) Logs() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.logs.String()
}

type logWriter struct{ s *Sidecar }

func (w logWriter) Write(p []byte) (int, error) {
	w.s.mu.Lock()
	defer w.s.mu.Unlock()
	return w.s.logs.Write(p)
}

// Dial connects to an address, with a bearer token unless it is empty.
func Dial(t testing.TB, address, token string) *grpc.ClientConn {
	t.Helper()
	authorize := func(ctx context.Context) context.Context {
		if token == "" {
			return ctx
		}
		return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
	}
	conn, err := grpc.NewClient(address,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(server.MaxMessageBytes)),
		grpc.WithUnaryInterceptor(func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
			return next(authorize(ctx), method, req, reply, cc, opts...)
		}),
		grpc.WithStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, next grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
			return next(authorize(ctx), desc, cc, method, opts...)
		}))
	Must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

// WaitServing waits until health says SERVING.
func WaitServing(t testing.TB, conn *grpc.ClientConn) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	watch, err := grpc_health_v1.NewHealthClient(conn).Watch(ctx, &grpc_health_v1.HealthCheckRequest{}, grpc.WaitForReady(true))
	Must(t, err)
	for {
		state, err := watch.Recv()
		Must(t, err)
		if state.GetStatus() == grpc_health_v1.HealthCheckResponse_SERVING {
			return
		}
	}
}

// Patience is how long a test waits for what must happen. It only keeps a failing test from hanging.
const Patience = 2 * time.Minute

// Eventually waits until the condition holds.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
