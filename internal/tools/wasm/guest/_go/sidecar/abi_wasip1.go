package sidecar

import (
	"encoding/json"
	"errors"
	"math"
	"unsafe"
)

// This file lowers the world by the component model's canonical ABI.

//go:wasmimport toolsidecar:sandbox/host@0.1.0 log
func log(level uint32, message string)

//go:wasmimport toolsidecar:sandbox/host@0.1.0 now-millis
func nowMillis() uint64

//go:wasmimport toolsidecar:sandbox/host@0.1.0 workspace-read
func workspaceRead(path string, result *[6]uint32)

//go:wasmimport toolsidecar:sandbox/host@0.1.0 http-request
func httpRequest(method, url, headers string, hasBody bool, body string, hasTimeout bool, timeout uint32, result *[6]uint32)

//go:wasmimport toolsidecar:sandbox/host@0.1.0 tool-invoke
func toolInvoke(alias, params string, result *[6]uint32)

//go:wasmimport toolsidecar:sandbox/host@0.1.0 secret-exists
func secretExists(name string) uint32

var (
	// result is where values are returned, either way. Unlike a stack, it never moves.
	result [6]uint32
	// shared keeps from the collector the buffers that the host knows by address.
	shared = map[uint32][]byte{}
)

//go:wasmexport cabi_realloc
func alloc(_, _, _, size uint32) uint32 {
	buffer := make([]byte, max(size, 16))
	address := uint32(uintptr(unsafe.Pointer(&buffer[0])))
	shared[address] = buffer
	return address
}

func take(address, size uint32) []byte {
	defer delete(shared, address)
	return shared[address][:size]
}

func give(text string) (address, size uint32) {
	address = alloc(0, 0, 1, uint32(len(text)))
	return address, uint32(copy(shared[address], text))
}

//go:wasmexport toolsidecar:sandbox/tool@0.1.0#description
func description() *[6]uint32 {
	result[0], result[1] = give(tool.description)
	return &result
}

//go:wasmexport toolsidecar:sandbox/tool@0.1.0#schema
func schema() *[6]uint32 {
	result[0], result[1] = give(tool.schema)
	return &result
}

//go:wasmexport toolsidecar:sandbox/tool@0.1.0#execute
func execute(params, paramsSize, hasContext, context, contextSize uint32) *[6]uint32 {
	if hasContext != 0 {
		tool.context = string(take(context, contextSize))
	}
	output, err := tool.execute(string(take(params, paramsSize)))
	if result = [6]uint32{}; err != nil {
		result[3] = 1
		result[4], result[5] = give(err.Error())
	} else {
		result[0] = 1
		result[1], result[2] = give(string(output))
	}
	return &result
}

func failed() bool { return byte(result[0]) != 0 }

func text() string { return string(take(result[1], result[2])) }

func readFile(path string) (string, bool) {
	if workspaceRead(path, &result); byte(result[0]) == 0 {
		return "", false
	}
	return text(), true
}

func send(r Request) (Response, error) {
	headers, _ := json.Marshal(r.Headers) // A map of strings always marshals.
	timeout := uint32(min(r.Timeout.Milliseconds(), math.MaxUint32))
	if httpRequest(r.Method, r.URL, string(headers), r.Body != nil, string(r.Body), r.Timeout > 0, timeout, &result); failed() {
		return Response{}, errors.New(text())
	}
	response := Response{Status: int(uint16(result[1])), Body: take(result[4], result[5])}
	err := json.Unmarshal(take(result[2], result[3]), &response.Headers)
	return response, err
}

func invoke(alias, params string) (string, error) {
	if toolInvoke(alias, params, &result); failed() {
		return "", errors.New(text())
	}
	return text(), nil
}
