package policy

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
)

var expressionEnvironment = sync.OnceValues(func() (*cel.Env, error) {
	env, err := environment()
	if err != nil {
		return nil, err
	}
	return env.Extend(cel.Variable("effect_id", cel.StringType), cel.Variable("output", cel.DynType), cel.Variable("error", cel.MapType(cel.StringType, cel.DynType)))
})

// Expression is a compiled CEL expression that gives a value. It sees what a
// condition does. Those that verify a call also see effect_id and output, and not_applied_when sees error.
type Expression struct {
	program cel.Program
}

// UnmarshalText compiles the expression.
func (e *Expression) UnmarshalText(source []byte) error { return e.compile(source, false) }

// Amount is an Expression that gives a number.
type Amount struct{ expression Expression }

// UnmarshalText compiles the expression.
func (a *Amount) UnmarshalText(source []byte) error { return a.expression.compile(source, true) }

// Value evaluates the amount exactly. It may be a string that holds a number.
func (a *Amount) Value(f Facts) (*big.Rat, error) {
	out, err := a.expression.eval(f)
	if err != nil {
		return nil, err
	}
	if number, ok := exactNumber(out); ok {
		return number, nil
	}
	return nil, errors.New("it is no number")
}

func (e *Expression) compile(source []byte, wantsNumber bool) error {
	env, err := expressionEnvironment()
	if err != nil {
		return err
	}
	checked, issues := env.Compile(string(source))
	if issues.Err() != nil {
		return fmt.Errorf("the expression does not compile:\n%w", issues.Err())
	}
	e.program, err = env.Program(checked, cel.CostLimit(costLimit), exactOperators(checked, wantsNumber))
	return err
}

// Facts are what an Expression sees.
type Facts struct {
	Input
	EffectID string
	// Output is decoded JSON, with json.Number for numbers.
	Output any
	// Error holds the message, the code and the category of a failure.
	Error map[string]any
}

func (e *Expression) eval(f Facts) (ref.Val, error) {
	all := variables(f.Input)
	all["effect_id"], all["output"] = f.EffectID, celValue(f.Output)
	all["error"] = f.Error
	out, _, err := e.program.Eval(all)
	return out, err
}

// Value evaluates the expression, and gives what it yields as decoded JSON.
func (e *Expression) Value(f Facts) (any, error) {
	out, err := e.eval(f)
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
// string "7" give the same, since a model may write either.
func (e *Expression) Name(f Facts) (string, error) {
	value, err := e.Value(f)
	if err != nil {
		return "", err
	}
	switch value := value.(type) {
	case nil:
		return "", errors.New("it gives null")
	case string:
		return value, nil
	}
	encoded, err := json.Marshal(value)
	return string(encoded), err
}
