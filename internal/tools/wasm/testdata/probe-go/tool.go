// A tool that does what its argument "op" says. The test builds it with the bindings in guest/_go.
package main

import (
	"cmp"
	"errors"
	"os"
	"strings"
	"time"

	"wasmtool/sidecar"
)

type params struct {
	Op, Text, Method string
	N, Timeout       int
	Headers          map[string]string
	Body             *string
	Params           any
}

var (
	calls int
	hoard [][]byte
)

func run(p params) (output any, err error) {
	for range cmp.Or(p.N, 1) {
		if output, err = step(p); err != nil || p.Op == "echo" {
			break
		}
	}
	return output, err
}

func step(p params) (any, error) {
	switch p.Op {
	case "echo":
		return strings.Repeat(p.Text, cmp.Or(p.N, 1)), nil
	case "fail":
		return nil, errors.New(p.Text)
	case "context":
		return sidecar.Context(), nil
	case "count":
		calls++
		return calls, nil
	case "log":
		sidecar.Log(sidecar.Warn, p.Text)
	case "now":
		return sidecar.Now().UnixMilli(), nil
	case "read":
		if content, ok := sidecar.ReadFile(p.Text); ok {
			return content, nil
		}
	case "secret":
		return sidecar.SecretExists(p.Text), nil
	case "invoke":
		return sidecar.Invoke(p.Text, p.Params)
	case "http":
		request := sidecar.Request{Method: cmp.Or(p.Method, "GET"), URL: p.Text, Headers: p.Headers, Timeout: time.Duration(p.Timeout) * time.Millisecond}
		if p.Body != nil {
			request.Body = []byte(*p.Body)
		}
		r, err := sidecar.HTTP(request)
		return map[string]any{"status": r.Status, "echo": r.Headers["echo"], "body": string(r.Body)}, err
	case "panic":
		panic(p.Text)
	case "loop":
		for {
			calls++
		}
	case "sleep":
		time.Sleep(time.Hour)
	case "hog":
		for {
			hoard = append(hoard, make([]byte, 1<<20))
		}
	case "os":
		_, err := os.ReadFile(p.Text)
		return []any{len(os.Environ()), err == nil}, nil
	}
	return nil, nil
}

func init() {
	sidecar.Serve("Does what op says.", `{"type":"object","properties":{"op":{"type":"string"},"n":{"type":"integer"}},"required":["op"],"additionalProperties":true}`, run)
}

func main() {}
