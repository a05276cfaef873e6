package effect

import (
	"fmt"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Vouches reports whether a tool's not_applied_when, which may be nil, says that a failure changed nothing.
// One that cannot be evaluated does not.
func Vouches(when *policy.Expression, call policy.Input, e *tool.Error) (bool, error) {
	if when == nil {
		return false, nil
	}
	category := strings.ToLower(strings.TrimPrefix(e.Category.String(), "ERROR_CATEGORY_"))
	value, err := when.Value(policy.Facts{Input: call, Error: map[string]any{"message": e.Message, "code": e.Code, "category": category}})
	if _, isBool := value.(bool); err == nil && !isBool {
		err = fmt.Errorf("it gives %v, and neither true nor false", value)
	}
	return value == true, err
}

// KeyOf gives the value of a call's effect key, or the refusal of a call that has none.
func KeyOf(key *policy.Expression, call policy.Input) (string, *tool.Error) {
	value, err := key.Name(policy.Facts{Input: call})
	why := fmt.Sprint(err)
	switch {
	case err == nil && value != "":
		return value, nil
	case err == nil:
		why = "it gives an empty text"
	}
	return "", tool.Errorf(tool.InvalidParameters, tool.CodeEffectKeyFailed,
		"%s did not run, because its arguments do not say which effect it has (its effect_key: %s). Give the arguments that identify it.", call.Tool, why)
}
