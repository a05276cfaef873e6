package policy

import (
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

var expressionEnvironment = sync.OnceValues(func() (*cel.Env, error) {
	env, err := environment()
	if err != nil {
		return nil, err
	}
	return env.Extend(cel.Variable("effect_id", cel.StringType), cel.Variable("output", cel.DynType))
})

// Expression is a compiled CEL expression that gives a value. It sees tool, args and session as a
// condition does. Those that verify a call also see effect_id and output.
type Expression struct {
	program cel.Program
}

// UnmarshalText compiles the expression.
func (e *Expression) UnmarshalText(source []byte) error {
	env, err := expressionEnvironment()
	if err != nil {
		return err
	}
	checked, issues := env.Compile(string(source))
	if issues.Err() != nil {
		return fmt.Errorf("the expression does not compile:\n%w", issues.Err())
	}
	e.program, err = env.Program(checked, cel.CostLimit(costLimit), exactOperators(checked, false))
	return err
}

// Facts are what an Expression sees. Args and Output are decoded JSON, with json.Number for numbers.
type Facts struct {
	Tool     string
	Args     map[string]any
	Session  *tool.Session
	EffectID string
	Output   any
}

// Value evaluates the expression, and gives what it yields as decoded JSON.
func (e *Expression) Value(f Facts) (any, error) {
	out, _, err := e.program.Eval(map[string]any{
		"tool": f.Tool, "args": celValue(f.Args), "session": sessionValue(f.Session), "effect_id": f.EffectID, "output": celValue(f.Output),
	})
	if err != nil {
		return nil, err
	}
	return plain(out)
}

// plain keeps whole numbers exact, which CEL's own conversion to JSON does not.
func plain(v ref.Val) (any, error) {
	switch v := v.(type) {
	case types.Null:
		return nil, nil
	case types.Bool, types.String:
		return v.Value(), nil
	case types.Int, types.Uint:
		return json.Number(fmt.Sprint(v.Value())), nil
	case types.Double:
		number, err := json.Marshal(float64(v))
		return json.Number(number), err
	case decimal:
		return json.Number(v.ConvertToType(types.StringType).(types.String)), nil
	case traits.Mapper:
		object := map[string]any{}
		for keys := v.Iterator(); keys.HasNext() == types.True; {
			key := keys.Next()
			item, err := plain(v.Get(key))
			if err != nil {
				return nil, err
			}
			object[fmt.Sprint(key.Value())] = item
		}
		return object, nil
	case traits.Lister:
		list := []any{}
		for items := v.Iterator(); items.HasNext() == types.True; {
			item, err := plain(items.Next())
			if err != nil {
				return nil, err
			}
			list = append(list, item)
		}
		return list, nil
	}
	return nil, fmt.Errorf("it gives a %s, which JSON cannot hold", v.Type().TypeName())
}

// Name evaluates the expression to a text that tells one thing from another. The number 7 and the
// string "7" give the same, since a model may write either. An empty value names nothing, and is an error.
func (e *Expression) Name(f Facts) (string, error) {
	value, err := e.Value(f)
	if err != nil {
		return "", err
	}
	switch value := value.(type) {
	case nil:
		return "", errors.New("it gives null")
	case string:
		if value == "" {
			return "", errors.New("it gives an empty text")
		}
		return value, nil
	}
	encoded, err := json.Marshal(value)
	return string(encoded), err
}
