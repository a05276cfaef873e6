package policy

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/ext"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// costLimit bounds the work of one condition, in CEL's units of about one operation.
const costLimit = 1_000_000

var environment = sync.OnceValues(func() (*cel.Env, error) {
	return cel.NewEnv(
		cel.Variable("tool", cel.StringType),
		cel.Variable("args", cel.MapType(cel.StringType, cel.DynType)),
		cel.Variable("session", cel.MapType(cel.StringType, cel.DynType)),
		cel.Variable("commands", cel.ListType(cel.ListType(cel.StringType))),
		cel.Variable("paths", cel.ListType(cel.StringType)),
		cel.OptionalTypes(),
		cel.CrossTypeNumericComparisons(true),
		cel.ASTValidators(cel.ValidateRegexLiterals()),
		ext.Strings(),
	)
})

var sessionFields = []string{"id", "turn_id", "planning", "principal", "labels", "tool_host_id"}

func sessionValue(s *tool.Session) map[string]any {
	return map[string]any{"id": s.ID, "turn_id": s.Turn, "planning": s.Planning, "principal": s.Principal, "labels": s.Labels, "tool_host_id": s.ToolHost}
}

// variables gives the values of the environment's variables for a call as it is written. Those that
// take work are computed when an expression first reads them.
func variables(in Input) map[string]any {
	return map[string]any{
		"tool":     in.Tool,
		"args":     sync.OnceValue(func() any { return celValue(in.Args()) }),
		"session":  sessionValue(in.Session),
		"commands": sync.OnceValue(func() any { return ReadLine(in.Shell).Suspects }),
		"paths":    in.Meaning.Paths,
	}
}

// Condition is a compiled CEL expression.
type Condition struct {
	source  string
	program cel.Program
	// These say which variables it reads.
	onArgs, onCommands, onPaths bool
}

// UnmarshalText compiles the expression.
func (c *Condition) UnmarshalText(source []byte) error {
	env, err := environment()
	if err != nil {
		return err
	}
	checked, issues := env.Compile(string(source))
	if issues.Err() != nil {
		return fmt.Errorf("the condition does not compile:\n%w", issues.Err())
	}
	if t := checked.OutputType(); !t.IsExactType(cel.BoolType) && !t.IsExactType(cel.DynType) {
		return fmt.Errorf("the condition gives a %s; want true or false", t)
	}
	ast.PreOrderVisit(checked.NativeRep().Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		c.onCommands = c.onCommands || e.AsIdent() == "commands"
		c.onArgs = c.onArgs || e.AsIdent() == "args"
		c.onPaths = c.onPaths || e.AsIdent() == "paths"
		if s := e.AsSelect(); e.Kind() == ast.SelectKind && s.Operand().AsIdent() == "session" && !slices.Contains(sessionFields, s.FieldName()) {
			err = fmt.Errorf("session has no field %q; it has %s", s.FieldName(), strings.Join(sessionFields, ", "))
		}
	}))
	if err == nil {
		c.source = string(source)
		c.program, err = env.Program(checked, cel.CostLimit(costLimit), exactOperators(checked, false))
	}
	return err
}

func (c *Condition) holds(variables map[string]any) (bool, error) {
	out, _, err := c.program.Eval(variables)
	if err != nil {
		return false, err
	}
	result, ok := out.Value().(bool)
	if !ok {
		return false, fmt.Errorf("the condition gave a %s, not true or false", out.Type().TypeName())
	}
	return result, nil
}

// celValue turns each json.Number into the CEL number that holds it, or into a decimal if none does.
func celValue(v any) any {
	switch v := v.(type) {
	case json.Number:
		if n, err := v.Int64(); err == nil {
			return n
		}
		if n, err := strconv.ParseUint(string(v), 10, 64); err == nil {
			return n
		}
		f, _ := v.Float64() // Out of range gives an infinity, which compares rightly.
		if exact, ok := parseDecimal(string(v)); ok {
			if whole := exact.Num(); exact.IsInt() && (whole.IsInt64() || whole.IsUint64()) {
				return celValue(json.Number(whole.String())) // 7.0 is 7.
			} else if exact.IsInt() {
				return decimal{exact}
			}
			if rounded, ok := exactNumber(types.Double(f)); !ok || rounded.Cmp(exact) != 0 {
				return decimal{exact}
			}
		}
		return f
	case map[string]any:
		out := make(map[string]any, len(v))
		for key, item := range v {
			out[key] = celValue(item)
		}
		return out
	case []any:
		out := make([]any, len(v))
		for i, item := range v {
			out[i] = celValue(item)
		}
		return out
	default:
		return v
	}
}
