package catalog

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

const (
	defaultWait = 30 * time.Second
	maxWait     = 5 * time.Minute
)

// MayMeanWaitCall reports whether a name could be some spelling of wait_call.
func MayMeanWaitCall(name string) bool {
	return strings.Contains(strings.ToLower(text.Head(name, 256)), "wait")
}

// waitCall only names the call to wait for. The chain gives that one's result, with its own status.
type waitCall struct{}

func (waitCall) Spec() tool.Spec {
	return tool.Spec{
		Name:        tool.WaitCall,
		Description: "Wait for a call that has not finished yet, and get its result.",
		Schema: fmt.Appendf(nil, `{"type":"object","properties":{"execution_id":{"type":"string","minLength":1,"maxLength":128},
"wait_ms":{"type":"integer","minimum":0,"default":%d}},"required":["execution_id"],"additionalProperties":false}`, defaultWait.Milliseconds()),
		ReadOnly: true, Relays: true, Default: tool.Allow,
	}
}

func (waitCall) Inspect(call *tool.Call) (tool.Traits, error) {
	args := struct {
		ID     tool.ExecutionID `json:"execution_id"`
		WaitMS float64          `json:"wait_ms"`
	}{WaitMS: float64(defaultWait.Milliseconds())}
	err := call.Decode(&args)
	return tool.Traits{Awaits: args.ID, Poll: true, Timeout: time.Duration(min(args.WaitMS, float64(maxWait.Milliseconds()))) * time.Millisecond}, err
}

func (waitCall) Run(context.Context, *tool.Call) (tool.Output, error) {
	return tool.Output{}, errors.New("wait_call is answered by the chain and never dispatched")
}
