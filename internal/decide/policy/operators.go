package policy

import (
	"math/big"
	"slices"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/interpreter"
)

type operator func(a, b ref.Val) ref.Val

// onNumbers holds the operators that take a string with a number in it for that number.
var onNumbers = map[string]operator{
	operators.Less:          ordered(-1),
	operators.LessEquals:    ordered(-1, 0),
	operators.Greater:       ordered(1),
	operators.GreaterEquals: ordered(0, 1),
	operators.Subtract:      arithmetic((*big.Rat).Sub, traits.Subtractor.Subtract),
	operators.Multiply:      arithmetic((*big.Rat).Mul, traits.Multiplier.Multiply),
	operators.Divide:        unlessByZero(arithmetic((*big.Rat).Quo, traits.Divider.Divide)),
	operators.Modulo:        unlessByZero(arithmetic(remainder, traits.Modder.Modulo)),
}

// onAnything holds those for which two strings stay strings.
var onAnything = map[string]operator{
	operators.Equals:    equal,
	operators.NotEquals: notEqual,
	operators.In:        contains,
	operators.Add:       addOrJoin,
}

// conversions holds the functions whose standard form would refuse a decimal.
var conversions = map[string]ref.Type{
	overloads.TypeConvertDouble: types.DoubleType,
	overloads.TypeConvertInt:    types.IntType,
	overloads.TypeConvertUint:   types.UintType,
	overloads.TypeConvertString: types.StringType,
}

var add = arithmetic((*big.Rat).Add, traits.Adder.Add)

// exactOperators makes CEL's operators work on decimals, and on words that a glob stands for. On all
// other values they do as before. wantsNumber says that the whole expression is to give a number.
func exactOperators(checked *cel.Ast, wantsNumber bool) cel.ProgramOption {
	sums := findSums(checked.NativeRep(), wantsNumber)
	return cel.CustomDecoratorV2(func(node interpreter.InterpretableV2) (interpreter.InterpretableV2, error) {
		call, ok := node.(interpreter.InterpretableCall)
		if !ok {
			return node, nil
		}
		if to := conversions[call.Function()]; to != nil {
			convert := func(args ...ref.Val) ref.Val { return args[0].ConvertToType(to) }
			return interpreter.NewCall(call.ID(), call.Function(), call.OverloadID(), call.Args(), convert), nil
		}
		apply := onNumbers[call.Function()]
		switch {
		case sums[call.ID()]:
			apply = add
		case call.Function() == operators.Negate:
			return interpreter.NewCall(call.ID(), call.Function(), call.OverloadID(), call.Args(), negate), nil
		case apply == nil:
			apply = onAnything[call.Function()]
		}
		if apply == nil {
			return node, nil
		}
		binary := func(args ...ref.Val) ref.Val { return apply(args[0], args[1]) }
		return interpreter.NewCall(call.ID(), call.Function(), call.OverloadID(), call.Args(), binary), nil
	})
}

// findSums finds each + whose result is used as a number, so that "50" + "60" is 110 there and not "5060".
func findSums(tree *ast.AST, wantsNumber bool) map[int64]bool {
	sums := map[int64]bool{}
	mark := func(e ast.Expr) { sums[e.ID()] = e.AsCall().FunctionName() == operators.Add }
	isNumber := func(e ast.Expr) bool {
		return slices.Contains([]types.Kind{types.IntKind, types.UintKind, types.DoubleKind}, tree.GetType(e.ID()).Kind())
	}
	if wantsNumber {
		mark(tree.Expr())
	}
	ast.PreOrderVisit(tree.Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		name, args := e.AsCall().FunctionName(), e.AsCall().Args()
		converts := name == overloads.TypeConvertDouble || name == overloads.TypeConvertInt || name == operators.Negate
		if sums[e.ID()] || converts || onNumbers[name] != nil || onAnything[name] != nil && slices.ContainsFunc(args, isNumber) {
			for _, arg := range args {
				mark(arg)
			}
		}
	}))
	return sums
}

// exactPair gives two operands as numbers, unless they are none or CEL has its own operator for them.
func exactPair(a, b ref.Val) (x, y *big.Rat, ok bool) {
	if isPlainNumber(a) && isPlainNumber(b) && a.Type() == b.Type() {
		return nil, nil, false
	}
	x, ok = exactNumber(a)
	if ok {
		y, ok = exactNumber(b)
	}
	return x, y, ok
}

func isPlainNumber(v ref.Val) bool {
	switch v.(type) {
	case types.Int, types.Uint, types.Double:
		return true
	}
	return false
}

func areStrings(a, b ref.Val) bool {
	return a.Type() == types.StringType && b.Type() == types.StringType
}

// ordered gives a comparison that holds for these signs of a - b.
func ordered(signs ...types.Int) operator {
	return func(a, b ref.Val) ref.Val {
		if x, y, ok := exactPair(a, b); ok {
			return types.Bool(slices.Contains(signs, types.Int(x.Cmp(y))))
		}
		comparer, ok := a.(traits.Comparer)
		if !ok {
			return types.NoSuchOverloadErr()
		}
		result := comparer.Compare(b)
		if sign, ok := result.(types.Int); ok {
			return types.Bool(slices.Contains(signs, sign))
		}
		return result
	}
}

func arithmetic[T any](exact func(z, x, y *big.Rat) *big.Rat, standard func(T, ref.Val) ref.Val) operator {
	return func(a, b ref.Val) ref.Val {
		if x, y, ok := exactPair(a, b); ok {
			return decimal{exact(new(big.Rat), x, y)}
		}
		if operand, ok := a.(T); ok {
			return standard(operand, b)
		}
		return types.NoSuchOverloadErr()
	}
}

func unlessByZero(divide operator) operator {
	return func(a, b ref.Val) ref.Val {
		if _, y, ok := exactPair(a, b); ok && y.Sign() == 0 {
			return types.NewErr("division by zero")
		}
		return divide(a, b)
	}
}

func remainder(z, x, y *big.Rat) *big.Rat {
	z.Quo(x, y)
	z.SetInt(new(big.Int).Quo(z.Num(), z.Denom()))
	return z.Sub(x, z.Mul(z, y))
}

func addOrJoin(a, b ref.Val) ref.Val {
	if areStrings(a, b) {
		return a.(types.String).Add(b)
	}
	return add(a, b)
}

func negate(args ...ref.Val) ref.Val {
	if isPlainNumber(args[0]) || args[0].Type() == types.DurationType {
		if negater, ok := args[0].(traits.Negater); ok {
			return negater.Negate()
		}
	}
	return onNumbers[operators.Subtract](types.IntZero, args[0])
}

// equal gives an error where a glob leaves the answer open.
func equal(a, b ref.Val) ref.Val {
	if word, ok := b.(*globWord); ok {
		return word.Equal(a)
	}
	left, leftIsList := a.(traits.Lister)
	right, rightIsList := b.(traits.Lister)
	if leftIsList && rightIsList {
		return equalLists(left, right)
	}
	if areStrings(a, b) {
		return a.Equal(b)
	}
	if x, y, ok := exactPair(a, b); ok {
		return types.Bool(x.Cmp(y) == 0)
	}
	if _, ok := a.(decimal); ok {
		return types.False
	}
	return types.Equal(a, b)
}

func equalLists(a, b traits.Lister) ref.Val {
	if a.Size() != b.Size() {
		return types.False
	}
	var result ref.Val = types.True
	for i := range a.Size().(types.Int) {
		switch same := equal(a.Get(i), b.Get(i)); same {
		case types.True:
		case types.False:
			return same
		default:
			result = same
		}
	}
	return result
}

func notEqual(a, b ref.Val) ref.Val {
	result := equal(a, b)
	if same, ok := result.(types.Bool); ok {
		return !same
	}
	return result
}

func contains(item, in ref.Val) ref.Val {
	list, ok := in.(traits.Lister)
	if !ok {
		if container, ok := in.(traits.Container); ok && item.Type() != globType {
			return container.Contains(item)
		}
		return types.NoSuchOverloadErr()
	}
	var result ref.Val = types.False
	for i := range list.Size().(types.Int) {
		switch same := equal(item, list.Get(i)); same {
		case types.False:
		case types.True:
			return same
		default:
			result = same
		}
	}
	return result
}
