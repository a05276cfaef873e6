package main

import (
	"errors"

	"wasmtool/sidecar"
)

// description tells a model what the tool is for.
const description = "Say what this tool does."

// schema is the JSON Schema of Params.
const schema = `{"type": "object", "properties": {"input": {"type": "string"}}, "additionalProperties": false}`

// Params are the tool's arguments.
type Params struct {
	Input string `json:"input"`
}

// Output is the tool's answer, which is sent as JSON.
type Output struct {
	Result string `json:"result"`
}

func run(params Params) (Output, error) {
	return Output{}, errors.New("not implemented")
}

func init() { sidecar.Serve(description, schema, run) }

func main() {}
