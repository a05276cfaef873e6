package store_test

import (
	"context"
	"fmt"
	"log/slog"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/store"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestSidecarsOnOnePostgreSQL(t *testing.T) {
	t.Parallel()
	db := st.StartPostgres(t)
	pair := func(t *testing.T, config string) (a, b *st.Sidecar) {
		shared := st.OnPostgres(st.NewSchema(t, db.URL))
		return st.Start(t, shared, st.Config(config)), st.Start(t, shared, st.Config(config))
	}

	t.Run("share keys and budgets", func(t *testing.T) {
		a, b := pair(t, "limits: {per_session: 6}")
		running := a.Go("blocker", "{}", st.Key("k"))
		<-a.Entered
		joined := b.Go("blocker", "{}", st.Key("k"))
		a.Gate <- struct{}{}
		st.Equal(t, "the joined call", (<-joined).GetExecutionId(), (<-running).GetExecutionId())
		var all sync.WaitGroup
		for i := range 40 {
			// Each key has its own arguments, since the same call at the same time is a duplicate.
			all.Go(func() {
				[]*st.Sidecar{a, b}[i%2].Execute("counter", fmt.Sprintf(`{"n":%d}`, i/2), st.Key(fmt.Sprint(i/2)))
			})
		}
		all.Wait()
		st.Equal(t, "runs", a.Runs("counter")+b.Runs("counter")+b.Runs("blocker"), 5)
	})

	t.Run("one approves for all", func(t *testing.T) {
		a, b := pair(t, "")
		waiting := a.Go("payment", "{}", st.WaitForApproval())
		b.Decide(b.Pending())
		st.Want(t, <-waiting, tool.OK)
		b.Approve(a.Execute("payment", `{"n":2}`))
		var all sync.WaitGroup
		for i := range 10 {
			all.Go(func() { []*st.Sidecar{a, b}[i%2].Execute("payment", `{"n":2}`) })
		}
		all.Wait()
		st.Equal(t, "runs", a.Runs("payment")+b.Runs("payment"), 2)
	})

	t.Run("migrate once when they start together", func(t *testing.T) {
		o := store.Options{Settings: store.Defaults(), Now: st.Start(t).Now, Log: slog.New(slog.DiscardHandler)}
		st.Must(t, o.URL.UnmarshalText([]byte(st.NewSchema(t, db.URL))))
		digests := make(chan string)
		for range 6 {
			go func() {
				s, err := store.Open(context.Background(), o)
				if err != nil {
					digests <- err.Error()
					return
				}
				st.Equal(t, "the error of Close", s.Close(), nil)
				digests <- s.Digest("x")
			}()
		}
		first := <-digests
		st.Equal(t, "the digest's length", len(first), 40)
		for range 5 {
			st.Equal(t, "a peer's digest", <-digests, first)
		}
	})

	t.Run("close the calls of one that is paused", func(t *testing.T) {
		server, ledger := st.TestServer(t)
		config := fmt.Sprintf("%spolicy: {default: allow}\nstore: {url: %q, lease: 1s}", server, st.NewSchema(t, db.URL))
		state := st.ShortDir(t)
		paused := st.Serve(t, exec.Command(st.Binary(t), "serve", "--state-dir", state, "--config", st.WriteFile(t, "c.yaml", config)), state) //nolint:noctx // Serve stops it.
		peer := st.Start(t, st.Config(config))
		request := &pb.ExecuteBatchRequest{IdempotencyKey: "k", Calls: []*pb.BatchCall{
			{Tool: "mcp__test__write", Arguments: fmt.Sprintf(`{"until":%q}`, state+"/sidecar.release")}, {Tool: "mcp__test__put", Arguments: "{}"},
		}}
		results := func(client pb.SidecarServiceClient) (statuses []tool.Status) {
			stream, err := client.ExecuteBatch(t.Context(), request)
			for err == nil {
				var event *pb.ExecuteBatchResponse
				if event, err = stream.Recv(); event.GetResult() != nil {
					statuses = append(statuses, event.GetResult().GetStatus())
				}
			}
			return statuses
		}
		first := make(chan []tool.Status)
		go func() { first <- results(paused.Client) }()
		st.Eventually(t, "the first call runs", func() bool { return ledger.Tools() == "write" })
		paused.Signal(syscall.SIGSTOP)
		want := fmt.Sprint([]tool.Status{tool.OutcomeUnknown, tool.OK})
		st.Equal(t, "what the peer says", fmt.Sprint(results(peer.Client)), want)
		st.Must(t, exec.CommandContext(t.Context(), "touch", state+"/sidecar.release").Run())
		paused.Signal(syscall.SIGCONT)
		st.Equal(t, "what the paused one says", fmt.Sprint(<-first), want)
		st.Equal(t, "the server ran", ledger.Tools(), "write put")
		st.Eventually(t, "it takes a new lease", func() bool {
			response, _ := paused.Client.ExecuteTool(t.Context(), st.Request("mcp__test__write", "{}", st.Repeating))
			return response.GetResult().GetStatus() == tool.OK
		})
	})

	t.Run("run other arguments beside a peer's call, and hold them once that peer has died", func(t *testing.T) {
		server, ledger := st.TestServer(t)
		config := fmt.Sprintf("%spolicy: {default: allow}\nstore: {url: %q, lease: 2s}", server, st.NewSchema(t, db.URL))
		state, session := st.ShortDir(t), st.In(&pb.Session{Id: "s"})
		dying := st.Serve(t, exec.Command(st.Binary(t), "serve", "--state-dir", state, "--config", st.WriteFile(t, "c.yaml", config)), state) //nolint:noctx // Serve stops it.
		peer := st.Start(t, st.Config(config))
		var first sync.WaitGroup
		first.Go(func() {
			_, _ = dying.Client.ExecuteTool(t.Context(), st.Request("mcp__test__write", fmt.Sprintf(`{"until":%q}`, state+"/never"), session))
		})
		st.Eventually(t, "the first call runs", func() bool { return ledger.Tools() == "write" })
		st.Want(t, peer.Execute("mcp__test__write", `{}`, session), tool.OK)
		dying.Kill()
		first.Wait()
		st.Equal(t, "the code", peer.Execute("mcp__test__write", `{}`, session).GetError().GetCode(), tool.CodeEarlierOutcomeUnknown)
		st.Equal(t, "the server ran", ledger.Tools(), "write write")
	})

	t.Run("refuse writes while it is away and recover", func(t *testing.T) {
		s, _ := pair(t, "")
		running := s.Go("blocker", "{}", st.Key("in hand"))
		<-s.Entered
		db.Stop()
		st.Want(t, s.Execute("counter", "{}", st.Key("k")), tool.Refused, "journal")
		st.Want(t, s.Execute("echo", "{}", st.Key("read")), tool.OK)
		s.Gate <- struct{}{}
		st.Equal(t, "warnings", len((<-running).GetWarnings()), 1)
		db.Start()
		st.Eventually(t, "writes work again", func() bool { return s.Execute("counter", "{}", st.Key("k")).GetStatus() == tool.OK })
		s.Restart()
		st.Want(t, s.Execute("blocker", "{}", st.Key("in hand")), tool.OK, "released")
		st.Equal(t, "runs", s.Runs("counter")+s.Runs("blocker"), 2)
		st.Equal(t, "the log holds the password", strings.Contains(s.Logs(), db.Password), false)
	})

	t.Run("leave no open call where a replay meets a fault", func(t *testing.T) {
		url := st.NewSchema(t, db.URL)
		s := st.Start(t, st.OnPostgres(url))
		const envelope = `{"calls":[{"name":"counter"},{"name":"echo"}]}`
		st.Must(t, st.SQL(url, `CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''away''; END';
			CREATE TRIGGER fault BEFORE DELETE ON calls FOR EACH ROW EXECUTE FUNCTION fail()`))
		open := func() bool {
			page, err := s.Client.ListCalls(t.Context(), &pb.ListCallsRequest{})
			st.Must(t, err)
			return slices.ContainsFunc(page.GetCalls(), func(c *pb.Call) bool { return c.GetResult().GetStatus() == tool.Open })
		}
		for range 2 {
			st.Want(t, s.Execute("tool_call", envelope, st.Key("k")), tool.OK)
		}
		st.Equal(t, "a call is open during the fault", open(), true)
		st.Must(t, st.SQL(url, `DROP TRIGGER fault ON calls`))
		st.Eventually(t, "no call is open", func() bool { return !open() })
		st.Equal(t, "runs", s.Runs("counter"), 1)
	})

	t.Run("never show the password", func(t *testing.T) {
		const password = "wr0ng-pa55word"
		for _, url := range []string{strings.Replace(db.URL, db.Password, password, 1), "postgres://u:" + password + "%zz@127.0.0.1/x", "mysql://u:" + password + "@127.0.0.1"} {
			out, err := exec.CommandContext(t.Context(), st.Binary(t), "serve", "--state-dir", st.ShortDir(t), "--config", st.WriteFile(t, "c.yaml", "store:\n  url: "+url)).CombinedOutput()
			if err == nil || strings.Contains(string(out), password) || !strings.Contains(string(out), "store") {
				t.Errorf("%v: %s", err, out)
			}
		}
	})
}
