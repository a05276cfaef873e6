package policy

import (
	"fmt"
	"math/big"
	"reflect"
	"regexp"
	"strconv"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
)

// maxDecimalBytes is the length of the longest text that is read as a number.
const maxDecimalBytes = 1000

var decimalText = regexp.MustCompile(`^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?$`)

func parseDecimal(text string) (*big.Rat, bool) {
	if len(text) > maxDecimalBytes || !decimalText.MatchString(text) {
		return nil, false
	}
	return new(big.Rat).SetString(text)
}

// exactNumber reads a number, or a string that holds one. A double counts as the digits that it is
// written with, so the 0.1 in a rule is one tenth.
func exactNumber(v ref.Val) (*big.Rat, bool) {
	switch v := v.(type) {
	case decimal:
		return v.exact, true
	case types.Int:
		return new(big.Rat).SetInt64(int64(v)), true
	case types.Uint:
		return new(big.Rat).SetUint64(uint64(v)), true
	case types.Double:
		return parseDecimal(strconv.FormatFloat(float64(v), 'e', -1, 64))
	case types.String:
		return parseDecimal(string(v))
	}
	return nil, false
}

// A decimal is an exact number. Its type in CEL is double.
type decimal struct{ exact *big.Rat }

func (d decimal) Type() ref.Type { return types.DoubleType }

func (d decimal) Value() any { return d.exact }

func (d decimal) Equal(other ref.Val) ref.Val { return equal(d, other) }

func (d decimal) ConvertToNative(to reflect.Type) (any, error) { return d.double().ConvertToNative(to) }

func (d decimal) ConvertToType(to ref.Type) ref.Val {
	digits, finite := d.exact.FloatPrec()
	switch {
	case to == types.DoubleType:
		return d
	case to == types.StringType && finite:
		return types.String(d.exact.FloatString(digits))
	case to == types.IntType, to == types.UintType:
		whole := new(big.Int).Quo(d.exact.Num(), d.exact.Denom())
		return types.String(fmt.Sprint(whole)).ConvertToType(to)
	}
	return d.double().ConvertToType(to)
}

func (d decimal) double() types.Double {
	nearest, _ := d.exact.Float64()
	return types.Double(nearest)
}
