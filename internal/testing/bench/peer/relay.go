package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
)

// A relay passes ExecuteTool to the MCP echo server, and checks nothing. No sidecar can be faster.
type relay struct {
	pb.UnimplementedSidecarServiceServer

	in      *os.File
	last    atomic.Int64
	waiting sync.Map
}

func startRelay() (*relay, error) {
	theirs, ours, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(context.Background(), os.Args[0])
	cmd.Stdin = theirs
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	r := &relay{in: ours}
	go func() {
		for lines := bufio.NewScanner(out); lines.Scan(); {
			var response struct {
				ID     int64 `json:"id"`
				Result struct {
					Content [1]struct {
						Text string `json:"text"`
					} `json:"content"`
				} `json:"result"`
			}
			_ = json.Unmarshal(lines.Bytes(), &response) // The echo server wrote it.
			answer, _ := r.waiting.LoadAndDelete(response.ID)
			answer.(chan string) <- response.Result.Content[0].Text
		}
	}()
	return r, cmd.Start()
}

func (r *relay) ExecuteTool(_ context.Context, request *pb.ExecuteToolRequest) (*pb.ExecuteToolResponse, error) {
	id, answer := r.last.Add(1), make(chan string, 1)
	r.waiting.Store(id, answer)
	name, _ := jsontext.AppendQuote(nil, request.GetTool())
	if _, err := fmt.Fprintf(r.in, `{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":%s,"arguments":%s}}`+"\n", id, name, request.GetArguments()); err != nil {
		return nil, err
	}
	return &pb.ExecuteToolResponse{Result: &pb.ToolResult{Status: pb.CallStatus_CALL_STATUS_OK, Text: <-answer}}, nil
}
