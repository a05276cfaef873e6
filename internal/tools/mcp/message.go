package mcp

import (
	"bytes"
	"regexp"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
)

// maxStarts bounds the places in one line at which a message is looked for.
const maxStarts = 8

var (
	messageStart = regexp.MustCompile(`\{\s*"(jsonrpc|id|result|error|method)"\s*:`)
	// stringOrNonNumber matches strings too, so that nothing inside one is taken for a number.
	stringOrNonNumber = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|NaN|-?Infinity`)
)

// message is a JSON-RPC message in either direction.
type message struct {
	Version string         `json:"jsonrpc"`
	ID      jsontext.Value `json:"id,omitzero"`
	Method  string         `json:"method,omitzero"`
	Result  jsontext.Value `json:"result,omitzero"`
	Error   *jsonrpc.Error `json:"error,omitzero"`
}

// readMessage finds the JSON-RPC message in a line or a body, and returns it with its text, or nil for
// a log line. Log text may stand before and after it. NaN and Infinity, which Python writes, become null.
func readMessage(line []byte) (*message, []byte) {
	if m := new(message); jsonv2.Unmarshal(line, m, lenient) == nil {
		if m.isLog() {
			return nil, nil
		}
		return m, line
	}
	if m := oddFailure(line); m != nil {
		return m, encode(m)
	}
	for range maxStarts {
		at := messageStart.FindIndex(line)
		if at == nil {
			break
		}
		line = withoutNonNumbers(line[at[0]:])
		text, err := jsontext.NewDecoder(bytes.NewBuffer(line), lenient).ReadValue()
		if err != nil {
			break // What stands inside a broken message is a tool's output, and no message.
		}
		// A server that logs the requests that it gets must not be sent answers to them.
		if m := new(message); jsonv2.Unmarshal(text, m, lenient) == nil && m.Version == "2.0" && (m.Method == "" || len(m.ID) == 0) {
			return m, text
		}
		line = line[len(text):]
	}
	return nil, nil
}

// isLog tells a line of a JSON log, which may well have an "id" or a "method", from a message. An answer may lack its version.
func (m *message) isLog() bool {
	if m.Version == "" {
		return m.Error == nil && (len(m.ID) == 0 || m.Result.Kind() != '{')
	}
	return m.Method == "" && len(m.ID) == 0 && m.Error == nil
}

// oddFailure reads an answer whose error is not as JSON-RPC has it, such as bare text. It is nil for anything else.
func oddFailure(line []byte) *message {
	var odd struct {
		Version string         `json:"jsonrpc"`
		ID      jsontext.Value `json:"id"`
		Result  jsontext.Value `json:"result"`
		Error   jsontext.Value `json:"error"`
	}
	if jsonv2.Unmarshal(line, &odd, lenient) != nil || odd.Version != "2.0" || len(odd.ID) == 0 || len(odd.Error) == 0 || odd.Result.Kind() == '{' {
		return nil
	}
	return &message{Version: odd.Version, ID: odd.ID, Error: &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: string(odd.Error)}}
}

func withoutNonNumbers(text []byte) []byte {
	if !bytes.Contains(text, []byte("NaN")) && !bytes.Contains(text, []byte("Infinity")) {
		return text
	}
	return stringOrNonNumber.ReplaceAllFunc(text, func(match []byte) []byte {
		if match[0] == '"' {
			return match
		}
		return []byte("null")
	})
}
