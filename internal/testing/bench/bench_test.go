package bench

import (
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func BenchmarkMedian(b *testing.B) {
	proxy, _ := startProxy(b)
	client := startSidecar(b, st.ShortDir(b), "").Client
	us := medians(b, 20, 200, startRelay(b), calling(client, read), calling(client, keyedRead), calling(client, keyedWrite), startEntrance(b), proxy)
	report(b, map[string]float64{
		"relay-µs": us[0], "read/relay": us[1] / us[0], "keyed-read/relay": us[2] / us[0], "keyed-write/relay": us[3] / us[0], "mcp/relay": us[4] / us[0], "proxy/relay": us[5] / us[0],
	})
}

func BenchmarkRate(b *testing.B) {
	sqlite, postgres := startSidecar(b, st.ShortDir(b), "").Client, startSidecar(b, st.ShortDir(b), fmt.Sprintf("store: {url: %q}", st.StartPostgres(b).URL)).Client
	r := rates(b, startRelay(b), calling(sqlite, keyedRead), calling(sqlite, keyedWrite), calling(postgres, keyedWrite))
	report(b, map[string]float64{"relay/s": r[0], "keyed-read/relay": r[1] / r[0], "keyed-write/relay": r[2] / r[0], "postgres-write/relay": r[3] / r[0]})
}

// BenchmarkScript pauses before each script, as a model would.
func BenchmarkScript(b *testing.B) {
	const calls = 200
	client := startSidecar(b, st.ShortDir(b), "").Client
	running := func(code string) work { return calling(client, func() *pb.ExecuteToolRequest { return script(code) }) }
	var starts []float64
	for range 21 {
		start := time.Now()
		st.Must(b, running("return 1")())
		starts = append(starts, time.Since(start).Seconds()*1e3)
		time.Sleep(100 * time.Millisecond)
	}
	looping := func(name string) work {
		return running(fmt.Sprintf("for (let i = 0; i < %d; i++) await tools.mcp__echo__%s({message: String(Math.random())})", calls, name))
	}
	together := func(name string) work {
		return running(fmt.Sprintf("await Promise.all(Array.from({length: %d}, () => tools.mcp__echo__%s({message: String(Math.random())})))", calls, name))
	}
	oneByOne := func(request func() *pb.ExecuteToolRequest) work {
		return func() (err error) {
			for i := 0; i < calls && err == nil; i++ {
				err = calling(client, request)()
			}
			return err
		}
	}
	first := starts[0]
	us := medians(b, 7, 1, looping("read"), oneByOne(keyedRead), looping("write"), oneByOne(keyedWrite), together("read"), together("write"))
	report(b, map[string]float64{
		"first-start-ms": first, "start-ms": median(starts), "looped-read/ExecuteTool": us[0] / us[1], "looped-write/ExecuteTool": us[2] / us[3],
		"together-read/ExecuteTool": us[4] / us[1], "together-write/ExecuteTool": us[5] / us[3],
	})
}

// BenchmarkScriptBytes counts what a model reads and writes to list 200 orders and refund each. It reads the tools' definitions and
// the whole conversation in each turn.
func BenchmarkScriptBytes(b *testing.B) {
	client, orders := startSidecar(b, st.ShortDir(b), "").Client, make([]string, 200)
	for i := range orders {
		orders[i] = fmt.Sprint("order-", 1000+i)
	}
	list := st.Request("mcp__echo__read", fmt.Sprintf(`{"message":%q}`, strings.Join(orders, " ")))
	converse := func(tools []string, calls ...*pb.ExecuteToolRequest) (total float64) {
		shown, err := client.ListTools(b.Context(), &pb.ListToolsRequest{Format: "openai", Session: &pb.Session{AllowedTools: &pb.ToolPatterns{Patterns: tools}}})
		st.Must(b, err)
		context := len(shown.GetDefinitionsJson())
		for _, call := range calls {
			response, err := client.ExecuteTool(b.Context(), call)
			st.Must(b, err)
			st.Want(b, response.GetResult(), tool.OK)
			context += len(call.GetTool()) + len(call.GetArguments())
			total, context = total+float64(context), context+len(response.GetResult().GetText())
		}
		return total + float64(context)
	}
	singly := []*pb.ExecuteToolRequest{list}
	for _, order := range orders {
		singly = append(singly, st.Request("mcp__echo__write", fmt.Sprintf(`{"message":%q}`, order)))
	}
	scripted := script("await Promise.all('" + strings.Join(orders, " ") + "'.split(' ').map(message => tools.mcp__echo__write({message})))")
	one, all := converse([]string{"mcp__*"}, singly...), converse([]string{"mcp__*", tool.RunScript}, list, scripted)
	report(b, map[string]float64{"one-a-message-KB": one / 1e3, "script-KB": all / 1e3, "one-a-message/script": one / all})
}

// runPython runs a script on the checkout's client, and scans the figures that it prints.
func runPython(b *testing.B, python string, args []string, figures ...any) {
	cmd := exec.CommandContext(b.Context(), python, args...)
	cmd.Stderr, cmd.Env = os.Stderr, append(os.Environ(), "PYTHONPATH="+filepath.Join(st.Root(), "clients/python/src"))
	out, err := cmd.Output()
	st.Must(b, err)
	_, err = fmt.Sscan(string(out), figures...)
	st.Must(b, err)
}

func BenchmarkPython(b *testing.B) {
	state := st.ShortDir(b)
	startSidecar(b, state, "")
	var stub, session, function float64
	runPython(b, st.Program(b, "python"), []string{"calls.py", state}, &stub, &session, &function)
	report(b, map[string]float64{"stub-µs": stub, "session/stub": session / stub, "function/stub": function / stub})
}

func BenchmarkFlow(b *testing.B) {
	start := func(config string) pb.SidecarServiceClient { return startSidecar(b, st.ShortDir(b), config).Client }
	off, on, late := start(""), start("flow: {mode: ask}"), start("flow: {mode: ask}")
	page := strings.Repeat("Write to ann@example.org about the order. ", 25_000)
	for range 100 {
		st.Must(b, calling(late, func() *pb.ExecuteToolRequest {
			return st.Request("mcp__echo__read", fmt.Sprintf(`{"message":"%d %s"}`, serial.Add(1), page))
		})())
	}
	us := medians(b, 20, 200, calling(off, read), calling(on, read), calling(late, read))
	report(b, map[string]float64{"on/off": us[1] / us[0], "after-100MB/off": us[2] / us[0]})
}

func BenchmarkQuota(b *testing.B) {
	start := func() work {
		return calling(startSidecar(b, st.ShortDir(b), "quotas: [{name: all, max: 1000000000, window: 24h}]").Client, keyedWrite)
	}
	empty, full := start(), start()
	const filling = 10 * time.Second
	calls := load(b, 32, filling, full) * filling.Seconds()
	us := medians(b, 10, 50, empty, full)
	report(b, map[string]float64{"calls-in-window": calls, "full/empty": us[1] / us[0]})
}

func BenchmarkSandboxedTrue(b *testing.B) {
	bwrap, workspace := st.Program(b, "bwrap"), b.TempDir()
	st.Must(b, exec.CommandContext(b.Context(), "git", "init", "-q", workspace).Run()) // Its hooks and config cost mounts.
	us := medians(b, 10, 30,
		func() error {
			return exec.CommandContext(b.Context(), bwrap, "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--unshare-pid", "--unshare-net", "true").Run()
		},
		calling(startSidecar(b, st.ShortDir(b), "sandbox: {mode: full}", "--workspace", workspace).Client, func() *pb.ExecuteToolRequest {
			return st.Request("exec_command", fmt.Sprintf(`{"cmd":"true # %d"}`, serial.Add(1)))
		}))
	report(b, map[string]float64{"bwrap-µs": us[0], "sidecar/bwrap": us[1] / us[0]})
}

// BenchmarkLargeRepository reads a file beside 50 .env files, in a repository that tracks one file and in one that tracks 200,000.
func BenchmarkLargeRepository(b *testing.B) {
	tracking := func(files int) work {
		workspace, entries := b.TempDir(), new(strings.Builder)
		for i := range files {
			fmt.Fprintf(entries, "100644 e69de29bb2d1d6434b8b29ae775ad8c2e48c5391\tsrc/%d/%d.go\n", i/100, i)
		}
		git := exec.CommandContext(b.Context(), "sh", "-c", `git init -q && git update-index --index-info && echo a >a && for i in $(seq 50); do mkdir $i; echo A=b >$i/.env; done`)
		git.Dir, git.Stdin = workspace, strings.NewReader(entries.String())
		st.Must(b, git.Run())
		return calling(startSidecar(b, st.ShortDir(b), "", "--workspace", workspace).Client, func() *pb.ExecuteToolRequest {
			return st.Request("read_file", fmt.Sprintf(`{"path":"a","limit":%d}`, serial.Add(1)%1000+1))
		})
	}
	us := medians(b, 10, 30, tracking(1), tracking(200_000))
	report(b, map[string]float64{"small-µs": us[0], "large/small": us[1] / us[0]})
}

func BenchmarkStartAndIdle(b *testing.B) {
	var sidecar, proxy int
	us := medians(b, 5, 1,
		func() error {
			s := startSidecar(b, st.ShortDir(b), "")
			sidecar = s.Cmd.Process.Pid
			return calling(s.Client, read)()
		},
		func() error {
			call, cmd := startProxy(b)
			proxy = cmd.Process.Pid
			return call()
		})
	time.Sleep(2 * time.Second)
	report(b, map[string]float64{"proxy-ms": us[1] / 1e3, "sidecar/proxy": us[0] / us[1], "sidecar-MB": residentMB(b, sidecar), "proxy-MB": residentMB(b, proxy)})
}

// fill copies one keyed call a million times, over 10,000 sessions, straight into the store. One in a hundred is unresolved.
func fill(b *testing.B, state string) {
	s := startSidecar(b, state, "")
	st.Must(b, calling(s.Client, keyedWrite)())
	s.Signal(syscall.SIGTERM)
	<-s.Exited
	db, err := sql.Open("sqlite", filepath.Join(state, "sidecar.db")+"?_pragma=cache_size(-500000)")
	st.Must(b, err)
	defer db.Close()
	_, err = db.ExecContext(b.Context(), `
		WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1000000)
		INSERT INTO calls (id, session, principal, parent, tool, status, created, owner, may_write, record)
		SELECT printf('%036d', i), CASE i % 2 WHEN 0 THEN 'default' ELSE 's' || (i / 2 % 10000) END, 'p' || (i % 10000), '', tool, status, created, '', 0, record
			FROM n, (SELECT * FROM calls LIMIT 1);
		INSERT INTO claims (execution, state, caller, listed, owner, session, principal, key, position, request, root, message, slot, identity, asked, tool, effect, effect_id, began, since, span)
		SELECT id, IIF(seq % 100, 3, 0), IIF(seq % 100, 3, 0), seq % 100 = 0, '', IIF(seq % 100, c.session, lower(hex(randomblob(20)))), c.principal, lower(hex(randomblob(20))), '@',
			request, root, '', '', lower(hex(randomblob(20))), '', c.tool, '', id, began, since, 0 FROM calls, (SELECT * FROM claims LIMIT 1) c WHERE seq > 1`)
	st.Must(b, err)
}

func BenchmarkFullJournal(b *testing.B) {
	state := st.ShortDir(b)
	fill(b, state)
	empty, full, crowded := startSidecar(b, st.ShortDir(b), "").Client, startSidecar(b, state, "").Client, startSidecar(b, st.ShortDir(b), "").Client
	inAny := calling(crowded, func() *pb.ExecuteToolRequest {
		return st.Request("mcp__echo__read", message(), key(), st.In(&pb.Session{Id: fmt.Sprint(serial.Load() % 10_000)}))
	})
	medians(b, 1, 5000, inAny)
	us := medians(b, 20, 200, calling(empty, keyedRead), calling(full, keyedRead), inAny, calling(empty, keyedWrite), calling(full, keyedWrite))
	listing := func(request *pb.ListCallsRequest) work {
		return func() error {
			_, err := full.ListCalls(b.Context(), request)
			return err
		}
	}
	page, scan := medians(b, 5, 1, listing(&pb.ListCallsRequest{Principal: "p77", NewestFirst: true}))[0], listing(&pb.ListCallsRequest{Query: "absent"})
	var scans sync.WaitGroup
	began := time.Now()
	scans.Go(func() { st.Must(b, scan()) })
	during := medians(b, 1, 500, calling(full, keyedWrite))[0]
	scans.Wait()
	report(b, map[string]float64{
		"million-read/empty": us[1] / us[0], "sessions/empty": us[2] / us[0], "million-write/empty": us[4] / us[3],
		"principal-page-ms": page / 1e3, "text-search-s": time.Since(began).Seconds(), "write-during-search/alone": during / us[4],
	})
}

func BenchmarkLargeArguments(b *testing.B) {
	client := startSidecar(b, st.ShortDir(b), "").Client
	sized := func(bytes int) work {
		const row = `{"id":9007199254740993,"note":"Some text, with a \"quote\" and a line break.\n"},`
		rows := strings.Repeat(row, bytes/len(row))
		return calling(client, func() *pb.ExecuteToolRequest {
			return st.Request("mcp__echo__read", fmt.Sprintf(`{"message":"%d","rows":[%s{}]}`, serial.Add(1), rows))
		})
	}
	us := medians(b, 5, 2, sized(800_000), sized(8_000_000))
	report(b, map[string]float64{"800KB-ms": us[0] / 1e3, "per-byte-8MB/800KB": us[1] / us[0] / 10})
}
