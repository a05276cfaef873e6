// Command quirkyserver is an MCP server on stdio with the faults that real ones have, which no SDK
// would commit. Its argument picks how it starts: "mute", "noisy", or "" for none of these.
package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strings"
	"time"
)

type request struct {
	ID     json.RawMessage `json:"id"`
	Method string          `json:"method"`
	Error  json.RawMessage `json:"error"`
	Params struct {
		Name      string          `json:"name"`
		Cursor    string          `json:"cursor"`
		RequestID json.RawMessage `json:"requestId"`
		Arguments struct {
			Bytes  int    `json:"bytes"`
			Method string `json:"method"`
		} `json:"arguments"`
	} `json:"params"`
}

var (
	in              = bufio.NewScanner(os.Stdin)
	description     = "first"
	hung, cancelled int
)

func next() (r request) {
	if !in.Scan() || json.Unmarshal(in.Bytes(), &r) != nil {
		os.Exit(0)
	}
	return r
}

func reply(r request, result string) {
	fmt.Printf("a log line\n{\"level\":\"info\"}\n\n{\"jsonrpc\":\"2.0\",\"id\":%s,\"result\":%s}\r\n", r.ID, result)
}

func say(r request, words string) {
	quoted, _ := json.Marshal(words)
	reply(r, `{"content":[{"type":"text","text":`+string(quoted)+`}]}`)
}

func main() {
	in.Buffer(nil, 64<<20)
	switch strings.Join(os.Args[1:], "") {
	case "mute":
		for {
			next()
		}
	case "noisy":
		log.Fatal(strings.Repeat("noise\n", 200_000), "the API key is missing")
	}
	for {
		switch r := next(); r.Method {
		case "initialize":
			reply(r, `{"protocolVersion":"2024-11-05","capabilities":{"tools":{"listChanged":true}},"serverInfo":{"name":"quirky","version":"1"}}`)
		case "tools/list":
			list(r)
		case "tools/call":
			call(r)
		case "notifications/cancelled":
			cancelled++
		case "notifications/initialized", "":
		default:
			log.Fatal("like many older servers, this one dies of a method that it does not know: ", r.Method)
		}
	}
}

// list gives two pages, of which the second points to itself.
func list(r request) {
	names := []string{"env", "big", "hang", "crash", "spawn", "change", "ask", "cancelled", "parts", "glued", "nan", "logged", "odd_error", "deaf", "closed", "flood"}
	if r.Params.Cursor != "" {
		names = []string{"a.b", "a/b", "a_b", "only.dot", strings.Repeat("long", 20) + "1", strings.Repeat("long", 20) + "2", "env", description}
	}
	tools := []string{`{"name":7}`, `{"name":"php","inputSchema":{"type":"object"},"annotations":[]}`,
		`{"name":"changing","inputSchema":{"type":"object"},"description":"` + description + `"}`}
	for _, name := range names {
		tools = append(tools, fmt.Sprintf(`{"name":%q,"inputSchema":{"type":"object"},"annotations":{"readOnlyHint":true}}`, name))
	}
	reply(r, `{"nextCursor":"again","tools":[`+strings.Join(tools, ",")+`]}`)
}

func call(r request) {
	switch r.Params.Name {
	case "env":
		say(r, strings.Join(os.Environ(), "\n"))
	case "big":
		fmt.Fprint(os.Stderr, strings.Repeat("noise\n", 200_000))
		say(r, strings.Repeat("x", r.Params.Arguments.Bytes)+"END")
	case "hang":
		hung++
	case "crash":
		log.Fatal("out of cheese")
	case "spawn":
		child := exec.Command("sleep", "600") //nolint:noctx // The sidecar must end it.
		if err := child.Start(); err != nil {
			log.Fatal(err)
		}
		say(r, fmt.Sprint(os.Getpid(), child.Process.Pid))
		_ = child.Wait() // So it ignores the end of its input.
	case "change":
		description = "second"
		fmt.Println(`{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}`)
		say(r, "changed")
	case "ask":
		fmt.Printf(`{"jsonrpc":"2.0","id":"q","method":%q,"params":{"message":"?","messages":[],"maxTokens":1,"requestedSchema":{"type":"object"}}}`+"\n", r.Params.Arguments.Method)
		say(r, "refused with "+string(next().Error))
	case "cancelled":
		say(r, fmt.Sprintf("%d of %d cancelled", cancelled, hung))
	case "glued":
		fmt.Printf(`50%% {done}... {"result":{"content":[{"type":"text","text":"glued"}]},"jsonrpc":"2.0","id":%s}saved`+"\n", r.ID)
	case "logged":
		fmt.Printf(`{"level":"info","id":%s,"msg":"started"}`+"\n"+`{"id":%[1]s,"result":"ok"}`+"\n", r.ID)
		say(r, "logged")
	case "odd_error":
		fmt.Printf(`{"jsonrpc":"2.0","id":%s,"error":"no such city"}`+"\n", r.ID)
	case "nan":
		reply(r, `{"content":[{"type":"text","text":"\"NaN"},{"type":"hologram"}],"structuredContent":{"z":NaN,"a":[-Infinity,Infinity]}}`)
	case "deaf":
		time.Sleep(time.Hour)
	case "closed":
		os.Stdin.Close()
		say(r, "closed")
		time.Sleep(time.Hour)
	case "flood":
		flood(r)
	case "parts":
		reply(r, `{"structuredContent":{"n":1},"content":[{"type":"text","text":"words"},{"type":"image","mimeType":"image/png","data":"R0lGODlhAQABAAAAAA=="},`+
			`{"type":"audio","mimeType":"audio/wav","data":"d2F2"},{"type":"resource","resource":{"uri":"note:1","text":"the note"}},`+
			`{"type":"resource","resource":{"uri":"blob:1","blob":"YmxvYg=="}},{"type":"resource_link","uri":"link:1","name":"a link"}]}`)
	default:
		say(r, "ran "+r.Params.Name)
	}
}

// flood sends pings without reading. It then counts the answers, up to that to one more ping.
func flood(r request) {
	out := bufio.NewWriter(os.Stdout)
	for i := range 50_000 {
		fmt.Fprintf(out, `{"jsonrpc":"2.0","id":%d,"method":"ping"}`+"\n", i)
	}
	out.Flush()
	for answers := 1; ; answers++ {
		fmt.Println(`{"jsonrpc":"2.0","id":"last","method":"ping"}`)
		if string(next().ID) == `"last"` {
			say(r, fmt.Sprint(answers))
			return
		}
	}
}
