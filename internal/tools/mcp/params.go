package mcp

import (
	"encoding/json"

	"github.com/go-json-experiment/json/jsontext"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// KeyMeta is the key in a call's _meta under which a server is told the idempotency key.
const KeyMeta = "toolsidecar/idempotency_key"

// callParams is the SDK's CallToolParams without maps and interfaces, which are slow to encode.
type callParams struct {
	Meta         callMeta             `json:"_meta"`
	Name         string               `json:"name"`
	Arguments    jsontext.Value       `json:"arguments"`
	RequestState string               `json:"requestState,omitzero"`
	Responses    sdk.InputResponseMap `json:"inputResponses,omitzero"`
}

type callMeta struct {
	// EffectID is the one that a server is to forward.
	EffectID      string `json:"toolsidecar/effect_id"`
	Key           string `json:"toolsidecar/idempotency_key,omitzero"`
	ProgressToken string `json:"progressToken"`
	TraceParent   string `json:"traceparent,omitzero"`
	TraceState    string `json:"tracestate,omitzero"`
}

func (p *callParams) forSDK() *sdk.CallToolParams {
	params := &sdk.CallToolParams{Name: p.Name, Arguments: json.RawMessage(p.Arguments), RequestState: p.RequestState, InputResponses: p.Responses}
	_ = json.Unmarshal(encode(p.Meta), &params.Meta) // It is an object of strings.
	return params
}
