package arguments_test

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
)

var orderSchema = arguments.NewSchema([]byte(`{"type":"object","properties":{"amount":{},"why":{},"currency":{"default":"usd"},
	"lines":{"items":{"properties":{"sku":{},"tax":{"default":{},"properties":{"rate":{"default":19}}}}}}}}`))

// An order is a value of orderSchema. Each number is its digits times a power of ten.
type order struct {
	digits, power, rate int
	currency, sku       string
}

func spellNumber(r *rand.Rand, digits, power int) string {
	zeros := r.IntN(3)
	switch {
	case digits != 0 && power >= 0 && r.IntN(2) == 0:
		return strconv.Itoa(digits) + strings.Repeat("0", power) + []string{"", ".0", ".000"}[zeros]
	case digits == 0:
		return []string{"0", "-0", "0.0", "0e7"}[r.IntN(4)]
	case r.IntN(2) == 0:
		return fmt.Sprintf("%d%sE%d", digits, strings.Repeat("0", zeros), power-zeros)
	}
	return new(big.Rat).Mul(big.NewRat(int64(digits), 1), tenTo(power)).FloatString(max(-power, 0) + zeros)
}

func tenTo(power int) *big.Rat {
	n, _ := new(big.Rat).SetString(fmt.Sprint("1e", power))
	return n
}

func (o order) spell(r *rand.Rand) string {
	tax := fmt.Sprintf(`, "tax": {"rate": %s}`, spellNumber(r, o.rate, 0))
	if o.rate == 19 {
		tax = []string{tax, `,"tax":{}`, ""}[r.IntN(3)]
	}
	sku := strings.ReplaceAll(o.sku, "a", []string{"a", `\u0061`}[r.IntN(2)])
	fields := []string{`"amount":` + spellNumber(r, o.digits, o.power), `"lines": [{"sku": "` + sku + `"` + tax + `}]`, fmt.Sprintf(`"why": "%d"`, r.Int())}
	if o.currency != "usd" || r.IntN(2) == 0 {
		fields = append(fields, `"currency": "`+o.currency+`"`)
	}
	r.Shuffle(len(fields), func(i, j int) { fields[i], fields[j] = fields[j], fields[i] })
	return "{" + strings.Join(fields, ",\n ") + "}"
}

func TestRespellingNeverChangesTheIdentityAndAnotherValueAlwaysDoes(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	identity := func(o order) string { return orderSchema.Identity([]byte(o.spell(r)), []string{"why"}) }
	for range 2000 {
		o := order{r.IntN(2001) - 1000, r.IntN(90) - 45, 18 + r.IntN(2), []string{"usd", "eur"}[r.IntN(2)], []string{"a1.0", `a\"1e2`}[r.IntN(2)]}
		if r.IntN(2) == 0 {
			o.power /= 10
		}
		if first, second := identity(o), identity(o); first != second {
			t.Fatalf("%v has the identities %s and %s", o, first, second)
		}
		changes := []order{o, o, o, o, o}
		changes[0].digits++
		changes[1].digits, changes[1].power = o.digits|1, o.power+1
		changes[2].rate++
		changes[3].currency += "x"
		changes[4].sku += "0"
		for _, changed := range changes {
			if identity(changed) == identity(o) {
				t.Fatalf("%v and %v have one identity", o, changed)
			}
		}
	}
}

func TestWriteRefusesAKeyThatItsSchemaOnlyTolerates(t *testing.T) {
	const filter = `{"properties":{"where":{"properties":{"status":{}}},"rows":{"items":{"$ref":"#/properties/where"}},"any":{"type":"object","properties":{}}}}`
	for _, c := range []struct{ schema, args, nearest string }{
		{filter, `{"filter": 1}`, "where"},
		{filter, `{"where": {"statuz": 1}}`, "status"},
		{filter, `{"rows": [{"status": 1}, {"state": 1}]}`, "status"},
		{`{"properties":{}}`, `{"id": 1}`, "no arguments"},
		{filter, `{"where": {"status": {"free": 1}}, "any": {"free": 1}}`, ""},
		{`{"type":"object"}`, `{"id": 1}`, ""},
		{`{"properties":{"a":{}},"additionalProperties":true}`, `{"b": 1}`, ""},
		{`{"properties":{"a":{}},"additionalProperties":{}}`, `{"b": 1}`, ""},
		{`{"properties":{"a":{}},"patternProperties":{"^x-":{}}}`, `{"x-b": 1}`, ""},
		{`{"allOf":[{"properties":{"a":{}}},{"properties":{"b":{}}}]}`, `{"a": 1, "b": 1}`, ""},
		{`{"properties":{"v":{"anyOf":[{"properties":{"a":{}}},{"type":"object"}]}}}`, `{"v": {"b": 1}}`, ""},
	} {
		schema := arguments.NewSchema([]byte(c.schema))
		_, _, refusal := schema.ReadWith(c.args, arguments.Options{Repair: true, RefuseUnknown: true})
		if (refusal != nil) != (c.nearest != "") || refusal != nil && (refusal.Code != "unknown_argument" || !strings.Contains(strings.Split(refusal.Message, "\n")[0], c.nearest)) {
			t.Errorf("%s against %s: %v", c.args, c.schema, refusal)
		}
		if _, _, refusal := schema.Read(c.args, true); refusal != nil {
			t.Errorf("%s is refused for a read: %v", c.args, refusal)
		}
	}
}
