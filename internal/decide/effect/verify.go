package effect

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Verify says how to find out whether a call with an unknown outcome took effect.
type Verify struct {
	// Tool is a read-only tool.
	Tool string `yaml:"tool"`
	// Arguments is a CEL expression that gives its arguments. Without one it is given none.
	Arguments *policy.Expression `yaml:"arguments"`
	// Applied is a CEL expression over its output that is true if the call took effect.
	Applied *policy.Expression `yaml:"applied"`
	// Delay is how long after the call can last have been running "false" is believed. The default is 1m.
	Delay *time.Duration `yaml:"delay"`
}

// Validate refuses a check that could not be made.
func (v Verify) Validate() error {
	if v.Tool == "" || v.Applied == nil {
		return errors.New("verify needs tool and applied, as in {tool: find_refund, arguments: '{\"order\": args.order}', applied: output.found}")
	}
	return nil
}

// Question gives the arguments for the verifying tool, as JSON.
func (v *Verify) Question(call policy.Facts) (string, error) {
	if v.Arguments == nil {
		return "{}", nil
	}
	value, err := v.Arguments.Value(call)
	if err != nil {
		return "", fmt.Errorf("verify.arguments: %w", err)
	}
	encoded, err := json.Marshal(value)
	return string(encoded), err
}

// Answer reads the verifying tool's output: its JSON, else its text as JSON, else its text.
func (v *Verify) Answer(call policy.Facts, output tool.Output) (applied bool, err error) {
	text := cmp.Or(string(output.JSON), output.Text)
	if !json.Valid([]byte(text)) {
		call.Output = text
	} else {
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		if err := decoder.Decode(&call.Output); err != nil {
			return false, err
		}
	}
	value, err := v.Applied.Value(call)
	if err != nil {
		return false, fmt.Errorf("verify.applied: %w", err)
	}
	applied, ok := value.(bool)
	if !ok {
		return false, errors.New("verify.applied gives neither true nor false")
	}
	return applied, nil
}

// TrustsNoFrom is the time from which "not applied" is believed of a call that is in doubt.
func (v *Verify) TrustsNoFrom(call *pb.Call, claim Claim) time.Time {
	since := claim.Since
	// After a crash nothing is known of the last attempt but that it began before then.
	quiet := since.Add(cmp.Or(call.GetTimeout().AsDuration(), tool.DefaultTimeout))
	if len(call.GetDispatches()) > 0 {
		quiet = since
		for _, d := range call.GetDispatches() {
			deadline := d.GetStartTime().AsTime().Add(call.GetTimeout().AsDuration())
			ended := d.GetError().GetCode() == tool.CodeOutcomeUnknown || claim.State == MayHaveActed
			if !ended && deadline.After(quiet) {
				quiet = deadline
			}
		}
	}
	if claim.Lingers.After(quiet) {
		quiet = claim.Lingers
	}
	return quiet.Add(*cmp.Or(v.Delay, new(time.Minute)))
}
