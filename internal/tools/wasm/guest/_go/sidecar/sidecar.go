// Package sidecar binds a tool to the world in wit/tool.wit. Outside WebAssembly, as under go test,
// every function that needs a capability is refused.
package sidecar

import (
	"encoding/json"
	"fmt"
	"time"
)

// Level is how grave a log message is.
type Level uint32

// The levels.
const (
	Trace Level = iota
	Debug
	Info
	Warn
	Error
)

// Request is an HTTP request. {NAME} in the URL or in a header becomes the secret of that name.
type Request struct {
	Method, URL string
	Headers     map[string]string
	Body        []byte
	// Timeout is 30 seconds if it is zero.
	Timeout time.Duration
}

// Response is an HTTP response. The names of its headers are in lower case.
type Response struct {
	Status  int
	Headers map[string]string
	Body    []byte
}

var tool struct {
	description, schema, context string
	execute                      func(params string) ([]byte, error)
}

// Serve makes run the tool. Call it from init, since main is never run.
func Serve[P, O any](description, schema string, run func(P) (O, error)) {
	tool.description, tool.schema = description, schema
	tool.execute = func(text string) ([]byte, error) {
		var params P
		if err := json.Unmarshal([]byte(text), &params); err != nil {
			return nil, fmt.Errorf("the arguments cannot be read: %w", err)
		}
		output, err := run(params)
		if err != nil {
			return nil, err
		}
		return json.Marshal(output)
	}
}

// Context is a JSON object with the call's execution_id, session_id, principal and idempotency_key.
func Context() string { return tool.context }

// Log writes to the sidecar's log.
func Log(level Level, message string) { log(uint32(level), message) }

// Now reads the sidecar's clock.
func Now() time.Time { return time.UnixMilli(int64(nowMillis())) }

// ReadFile reads a text file in the workspace. It is not ok if the file is missing or not granted.
func ReadFile(path string) (content string, ok bool) { return readFile(path) }

// HTTP sends one request. Any status is a response, not an error. net/http cannot be used instead.
func HTTP(request Request) (Response, error) { return send(request) }

// Invoke calls another tool with params as JSON, and gives its JSON output or else its text.
func Invoke(alias string, params any) (string, error) {
	text, err := json.Marshal(params)
	if err != nil {
		return "", err
	}
	return invoke(alias, string(text))
}

// SecretExists reports whether a secret can be used.
func SecretExists(name string) bool { return secretExists(name) != 0 }
