package script_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestWhatAScriptGives(t *testing.T) {
	t.Parallel()
	long := st.Tool(tool.Spec{Name: "long", ReadOnly: true}, func(context.Context, *tool.Call) (tool.Output, error) {
		return tool.Output{Text: strings.Repeat("word ", 100_000)}, nil
	})
	s := st.Start(t, st.Tools(long), st.Config("scripts: {max_calls: 5, memory_mb: 16, cpu: 1m}"))
	const failed, limit = tool.CodeScriptFailed, tool.CodeScriptLimit
	for _, c := range []struct{ code, words, errorCode string }{
		{`return (await tools.echo({a: [1]})).a`, "[1]\n\nCalls: 1 OK.", ""},
		{`return await tools.counter()`, "run 1", ""},
		{`console.log("a", {b: new Set([1])}, 2n)`, "Log:\na {\"b\":[1]} 2\n\nCalls: none.", ""},
		{"```js\nconst a = {}; a.a = a; console.log(a)\n```", "[object Object]", ""},
		{`1`, "returned nothing", ""},
		{`return (await tools.long()).length`, "500000", ""},
		{`try { await tools.zzz() } catch (e) { return e.code }`, "tool_not_found\n\nCalls: 1 REFUSED.", ""},
		{`[1, 2].forEach(async n => { await tools.echo({n}); await tools.echo({m: n}) })`, "Calls: 4 OK.", ""},
		{`return [typeof require, typeof fetch, typeof os, typeof std, typeof setTimeout].join()`, strings.Repeat("undefined,", 4), ""},

		{`return await tools.echo({id: 18446744073709551615, next: -9007199254740993})`, `{"id":18446744073709551615,"next":-9007199254740993}`, ""},
		{`const {id} = await tools.echo({id: 1234567890123456789}); return (await tools.echo({id, text: "#" + id}))`, `{"id":1234567890123456789,"text":"#1234567890123456789"}`, ""},
		{"return ['1234567890123456789', 1234567890123456781, `${1234567890123456782} 1234567890123456783`] // 1234567890123456784",
			`["1234567890123456789",1234567890123456781,"1234567890123456782 1234567890123456783"]`, ""},
		{`return JSON.stringify(JSON.parse('[1234567890123456789, 0.1234567890123456]'))`, `[1234567890123456789,0.1234567890123456]`, ""},
		{`await tools.echo({id: Number("1234567890123456789")})`, "lost digits", failed},

		{`return await tools.echo({ids: new Set([1]), by: new Map([["a", 2]]), note: undefined})`, `{"ids":[1],"by":{"a":2}}`, ""},
		{`await tools.echo({amount: {}.total * 2})`, "amount is NaN", failed},
		{`await tools.echo({until: new Date("soon")})`, "until is Invalid Date", failed},
		{`await tools.echo({filter: tools.echo({})})`, "filter is a Promise", failed},
		{`await tools.echo({filter: o => o.paid})`, "filter is a function", failed},

		{"await tools.echo({n: 1})\n\nnull.x", "At line 3: null.x\n\nCalls: 1 OK.\n\nDone:\necho {\"n\":1}", failed},
		{"\nawait tools.zzz()", "At line 2: await tools.zzz()", failed},
		{"\nlet a = ;", "At line 2", failed},
		{`await import("os")`, "could not load", failed},
		{`await new Promise(() => {})`, "nothing can settle", failed},
		{`await tools.run_script({code: "1"})`, "cannot run another", failed},

		{`for (let n = 0; ; n++) await tools.echo({n})`, "Calls: 5 OK.", limit},
		{`await Promise.all([1, 2, 3, 4, 5, 6].map(n => tools.echo({n})))`, "Calls: none.", limit},
		{`for (const all = []; ;) all.push({})`, "scripts.memory_mb", limit},
		{`new ArrayBuffer(1e9)`, "scripts.memory_mb", limit},
		{`(function f() { f() })()`, "stack overflow", limit},
	} {
		r := s.Execute("run_script", arguments(c.code))
		if !strings.Contains(r.GetText(), c.words) || r.GetError().GetCode() != c.errorCode {
			t.Errorf("%s\ngave %s %q, want %s %q", c.code, r.GetError().GetCode(), r.GetText(), c.errorCode, c.words)
		}
	}
}

func TestRunawayIsStoppedWhenItsTimeIsUp(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config("scripts: {cpu: 200ms}"))
	for _, code := range []string{`/(a+)+b/.test("a".repeat(80))`, `for (;;) await 1`} {
		r := s.Execute("run_script", arguments(code))
		st.Want(t, r, tool.Failed, "scripts.cpu")
		st.Equal(t, "the code", r.GetError().GetCode(), tool.CodeScriptLimit)
	}
}

func arguments(code string) string {
	text, _ := json.Marshal(code) //nolint:errchkjson // A string.
	return fmt.Sprintf(`{"code": %s}`, text)
}

func TestUsersToolKeepsTheName(t *testing.T) {
	t.Parallel()
	own := st.Tool(tool.Spec{Name: "run_script"}, func(context.Context, *tool.Call) (tool.Output, error) { return tool.Output{Text: "mine"}, nil })
	s := st.Start(t, st.Tools(own))
	st.Want(t, s.Execute("run_script", "{}"), tool.OK, "mine")
	listed, err := s.Client.ListTools(t.Context(), &pb.ListToolsRequest{Session: &pb.Session{AllowedTools: &pb.ToolPatterns{Patterns: []string{"run_script"}}}})
	st.Must(t, err)
	st.Equal(t, "listed", len(listed.GetTools()), 1)
}
