package store_test

import (
	"bytes"
	"database/sql"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/health/grpc_health_v1"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestFullStoreDropsTheOldestAndKeepsNewOutputsReadable(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config("store: {max_mb: 2}\nlimits: {per_second: unlimited}"))
	text := func(i, size int) string { return fmt.Sprintf(`{"n":%d,"a":%q}`, i, strings.Repeat("x", size)) }
	recorded := func(r *pb.ToolResult) bool {
		_, err := s.Client.GetCall(t.Context(), &pb.GetCallRequest{ExecutionId: r.GetExecutionId()})
		return err == nil
	}
	old := s.Execute("echo", "{}", st.In(&pb.Session{Id: "other"}))
	for i := range 5 {
		s.Execute("invented", text(i, 1<<20))
	}
	st.Must(t, s.Store.Prune(t.Context()))
	st.Equal(t, "another session's call outlasts large refusals", recorded(old), true)
	for i := range 40 {
		s.Execute("echo", text(i, 30<<10))
	}
	long := s.Execute("echo", text(0, 100<<10))
	s.Execute("echo", "{}")
	st.Must(t, s.Store.Prune(t.Context()))
	st.Equal(t, "the oldest call is kept", recorded(old), false)
	st.Want(t, s.Execute("read_output", fmt.Sprintf(`{"execution_id":%q,"offset":90000}`, long.GetExecutionId())), tool.OK, "xxx")
}

func TestWritesAreRefusedWhileAnotherProgramHoldsTheLock(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config("limits: {repeats: unlimited}"))
	db, err := sql.Open("sqlite", s.Dir.Path("sidecar.db")+"?_txlock=immediate&_pragma=busy_timeout(60000)")
	st.Must(t, err)
	defer db.Close()
	tx, err := db.BeginTx(t.Context(), nil)
	st.Must(t, err)
	var callers sync.WaitGroup
	for i := range 90 { // More than could each wait its turn within the test's patience.
		callers.Go(func() {
			st.Equal(t, "code", s.Execute("counter", "{}", st.Key(fmt.Sprint(i))).GetError().GetCode(), "journal_unavailable")
		})
	}
	callers.Wait()
	st.Want(t, s.Execute("echo", "{}"), tool.OK)
	st.Must(t, tx.Rollback())
	st.Want(t, s.Execute("counter", "{}", st.Key("0")), tool.OK, "run 1")
}

func TestSidecarWhoseStateFolderIsDeletedStopsServing(t *testing.T) {
	t.Parallel()
	s := st.Start(t)
	health := grpc_health_v1.NewHealthClient(st.Dial(t, s.Addresses[0], ""))
	serving := func() bool {
		response, err := health.Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
		st.Must(t, err)
		return response.GetStatus() == grpc_health_v1.HealthCheckResponse_SERVING
	}
	st.Equal(t, "serving", serving(), true)
	st.Eventually(t, "the folder is deleted, while the sidecar may be adding to it", func() bool { return os.RemoveAll(string(s.Dir)) == nil })
	st.Eventually(t, "it no longer serves", func() bool { return !serving() })
	st.Want(t, s.Execute("counter", "{}"), tool.Refused, "journal")
}

// silencer relays to a server, and swallows all traffic of a connection once that has listened, as a
// firewall does that has forgotten it. It spares later connections.
func silencer(t *testing.T, server string) (address string, silenced *atomic.Bool) {
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	st.Must(t, err)
	t.Cleanup(func() { l.Close() })
	silenced = new(atomic.Bool)
	relay := func(near net.Conn) {
		defer near.Close()
		far, err := new(net.Dialer).DialContext(t.Context(), "tcp", server)
		if err != nil {
			return
		}
		defer far.Close()
		var listens, silent atomic.Bool
		pump := func(from, to net.Conn) {
			for buffer := make([]byte, 64<<10); ; {
				n, err := from.Read(buffer)
				if err != nil {
					return
				}
				answersListen := from == far && listens.Load()
				listens.CompareAndSwap(false, bytes.Contains(buffer[:n], []byte("LISTEN ")))
				if !silent.Load() {
					_, _ = to.Write(buffer[:n])
				}
				if answersListen && !silenced.Swap(true) {
					silent.Store(true)
				}
			}
		}
		go pump(far, near)
		pump(near, far)
	}
	go func() {
		for near, err := l.Accept(); err == nil; near, err = l.Accept() {
			go relay(near)
		}
	}()
	return l.Addr().String(), silenced
}

func TestApprovalWakesACallThoughItsListenerWentSilent(t *testing.T) {
	t.Parallel()
	direct, err := url.Parse(st.Database(t))
	st.Must(t, err)
	relayed := *direct
	var silenced *atomic.Bool
	relayed.Host, silenced = silencer(t, direct.Host)
	waiter, approver := st.Start(t, st.OnPostgres(relayed.String())), st.Start(t, st.OnPostgres(direct.String()))
	st.Eventually(t, "the listener is silenced", silenced.Load)
	waiting := waiter.Go("payment", "{}", st.WaitForApproval())
	approver.Decide(approver.Pending())
	st.Want(t, <-waiting, tool.OK)
}

func TestSidecarRunsBehindPgBouncerInSessionMode(t *testing.T) {
	t.Parallel()
	program, server := st.Program(t, "pgbouncer"), st.StartPostgres(t)
	pooled, err := url.Parse(server.URL)
	st.Must(t, err)
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	st.Must(t, err)
	l.Close()
	dir := st.ShortDir(t)
	st.Must(t, os.Chmod(dir, 0o755))
	st.Must(t, os.WriteFile(dir+"/pool.ini", fmt.Appendf(nil, `[databases]
postgres = host=127.0.0.1 port=%s user=sidecar password=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
pool_mode = session
`, pooled.Port(), server.Password, l.Addr().(*net.TCPAddr).Port), 0o644))
	args := []string{dir + "/pool.ini"}
	if os.Geteuid() == 0 {
		args = append([]string{"-u", "nobody"}, args...)
	}
	pooler := exec.CommandContext(t.Context(), program, args...)
	st.Must(t, pooler.Start())
	t.Cleanup(func() { _ = pooler.Wait() })
	pooled.Host = l.Addr().String()
	st.Eventually(t, "the pooler answers", func() bool { return st.SQL(pooled.String(), "SELECT 1") == nil })
	s := st.Start(t, st.OnPostgres(pooled.String()))
	st.Want(t, s.Execute("counter", "{}", st.Key("k")), tool.OK)
	s.Stop()
}
