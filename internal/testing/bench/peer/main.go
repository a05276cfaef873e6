// Command peer is the other end of the benchmarks. It is an MCP echo server on stdio that does as little as it
// can or, given a socket's path, a relay to one.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"net"
	"os"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/grpc"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
)

func main() {
	if len(os.Args) == 1 {
		serveMCP()
		return
	}
	l, err := new(net.ListenConfig).Listen(context.Background(), "unix", os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	r, err := startRelay()
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer()
	pb.RegisterSidecarServiceServer(server, r)
	log.Fatal(server.Serve(l))
}

const (
	schema = `"inputSchema":{"type":"object","properties":{"message":{"type":"string"},"b":{},"rows":{"type":"array","items":{"type":"object"}}},"required":["message"]}`
	tools  = `{"tools":[{"name":"read",` + schema + `,"annotations":{"readOnlyHint":true}},{"name":"write",` + schema + `}]}`
)

func serveMCP() {
	in, out := bufio.NewReaderSize(os.Stdin, 64<<10), bufio.NewWriter(os.Stdout)
	for {
		line, err := in.ReadBytes('\n')
		if err != nil {
			return
		}
		var request struct {
			ID     jsontext.Value `json:"id"`
			Method string         `json:"method"`
			Params struct {
				Version   string `json:"protocolVersion"`
				Arguments struct {
					Message jsontext.Value `json:"message"`
				} `json:"arguments"`
			} `json:"params"`
		}
		if err := json.Unmarshal(line, &request); err != nil {
			log.Fatal(err)
		}
		answer := `"error":{"code":-32601,"message":"no such method"}`
		switch request.Method {
		case "initialize":
			answer = fmt.Sprintf(`"result":{"protocolVersion":%q,"capabilities":{"tools":{}},"serverInfo":{"name":"echo","version":"1"}}`, request.Params.Version)
		case "tools/list":
			answer = `"result":` + tools
		case "tools/call":
			answer = `"result":{"content":[{"type":"text","text":` + string(request.Params.Arguments.Message) + `}]}`
		}
		if request.ID != nil {
			fmt.Fprintf(out, "{\"jsonrpc\":\"2.0\",\"id\":%s,%s}\n", []byte(request.ID), answer)
		}
		if in.Buffered() == 0 && out.Flush() != nil {
			return
		}
	}
}
