// Command testserver is an MCP server on stdio for tests. It appends a line to the file that
// $LEDGER names for each call that reaches it: the tool, the idempotency key and the arguments.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// args are the ways in which a call can ask the server to behave.
type args struct {
	Key string `json:"key"`
	// Fail is how many calls give Error before one succeeds.
	Fail  int64           `json:"fail"`
	Error json.RawMessage `json:"error"`
	// Until is a file to wait for.
	Until string `json:"until"`
	Crash bool   `json:"crash"`
}

var calls atomic.Int64

func main() {
	server := mcp.NewServer(&mcp.Implementation{Name: "testserver"}, nil)
	const (
		anything = `{"type":"object","properties":{"id":{"type":"integer","maximum":9007199254740993}},"additionalProperties":true}`
		keyed    = `{"type":"object","properties":{"key":{"type":"string"}},"required":["key"],"additionalProperties":true}`
	)
	add := func(name, schema string, hints *mcp.ToolAnnotations) {
		server.AddTool(&mcp.Tool{Name: name, InputSchema: json.RawMessage(schema), Annotations: hints}, handle)
	}
	add("read", anything, &mcp.ToolAnnotations{ReadOnlyHint: true})
	add("put", anything, &mcp.ToolAnnotations{IdempotentHint: true})
	add("write", anything, nil)
	add("forbidden", anything, nil)
	add("read_alpha", keyed, &mcp.ToolAnnotations{ReadOnlyHint: true})
	add("read_beta", keyed, &mcp.ToolAnnotations{ReadOnlyHint: true})
	if err := server.Run(context.Background(), &mcp.StdioTransport{}); err != nil {
		log.Fatal(err)
	}
}

func handle(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	var a args
	if err := json.Unmarshal(req.Params.Arguments, &a); err != nil {
		return nil, err
	}
	key, _ := req.Params.Meta["toolsidecar/idempotency_key"].(string)
	if err := record(fmt.Sprintf("%s\t%s\t%s\n", req.Params.Name, key, req.Params.Arguments)); err != nil {
		return nil, err
	}
	if a.Crash {
		log.Fatal("crashing as asked")
	}
	for a.Until != "" && ctx.Err() == nil {
		if _, err := os.Stat(a.Until); err == nil {
			break
		}
		time.Sleep(5 * time.Millisecond)
	}
	n := calls.Add(1)
	result := &mcp.CallToolResult{
		Content:           []mcp.Content{&mcp.TextContent{Text: fmt.Sprintf("%s output %s, call %d of process %d", req.Params.Name, a.Key, n, os.Getpid())}},
		StructuredContent: req.Params.Arguments,
	}
	if result.IsError = n <= a.Fail; result.IsError && a.Error != nil {
		result.StructuredContent = map[string]any{"error": a.Error}
	}
	return result, nil
}

func record(line string) error {
	f, err := os.OpenFile(os.Getenv("LEDGER"), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = f.WriteString(line)
	return err
}
