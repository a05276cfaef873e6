package arguments_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
)

// A sample is a schema, a value that is valid under it, and the same value with faults.
type sample struct{ schema, valid, faulty string }

type generator struct{ *rand.Rand }

var awkward = []string{"", "41", "true", "null", "None", "a, b", `{"a": 1}`, "[1, 2", "```", "}{", `"`, "'", `\d`, "\n", "<|call|>", "é🚀"}

func pick[T any](g generator, options ...T) T { return options[g.IntN(len(options))] }

func encode(v any) string {
	data, _ := json.Marshal(v)
	return string(data)
}

func (g generator) value(depth int) sample {
	switch g.IntN(5 + min(depth, 1)*3) {
	case 0:
		n := strconv.FormatInt(g.Int64()-g.Int64(), 10)
		return sample{`{"type":"integer"}`, n, pick(g, n, n+".0", `"`+n+`"`)}
	case 1:
		n := pick(g, "2.0", "1e3", "-0.50")
		return sample{`{"type":"number"}`, n, pick(g, n, `"`+n+`"`)}
	case 2:
		return sample{`{"type":"boolean"}`, "true", pick(g, "True", `"true"`)}
	case 3:
		s := encode(pick(g, awkward...) + pick(g, awkward...))
		return sample{`{"type":"string"}`, s, s}
	case 4:
		return sample{`{"enum":["in_progress","done"]}`, `"in_progress"`, pick(g, `"In Progress"`, `'inProgress'`)}
	case 5:
		s := g.value(depth - 1)
		s.schema = `{"anyOf":[` + s.schema + `,{"type":"null"}]}`
		return s
	case 6:
		s := g.value(depth - 1)
		faulty := "[" + s.faulty + "," + s.valid + pick(g, "]", ",]")
		return sample{`{"type":"array","items":` + s.schema + `}`, "[" + s.valid + ", " + s.valid + "]", pick(g, faulty, encode(faulty))}
	}
	return g.object(depth - 1)
}

func (g generator) object(depth int) sample {
	var schemas, valid, faulty []string
	for i := range 1 + g.IntN(3) {
		s := g.value(depth)
		key := fmt.Sprintf(`"key_%c":`, 'a'+i)
		schemas, valid = append(schemas, key+s.schema), append(valid, key+s.valid)
		faulty = append(faulty, pick(g, key, strings.ToUpper(key), strings.ReplaceAll(key, `"`, ""))+s.faulty)
	}
	bad := "{" + strings.Join(faulty, ",") + pick(g, "}", `,"spare":null}`)
	return sample{
		fmt.Sprintf(`{"type":"object","additionalProperties":%t,"properties":{"spare":{"type":"string"},%s}}`, g.IntN(2) == 0, strings.Join(schemas, ",")),
		"{" + strings.Join(valid, ", ") + "}",
		pick(g, bad, encode(bad), `{"arguments":`+bad+"}"),
	}
}

func forSamples(check func(*arguments.Schema, sample)) {
	g := generator{rand.New(rand.NewPCG(1, 2))}
	for range 300 {
		s := g.object(3)
		s.faulty = pick(g, s.faulty, "```json\n"+s.faulty+"\n```", s.faulty+"<|call|>")
		check(arguments.NewSchema([]byte(s.schema)), s)
	}
}

func TestValidArgumentsArriveByteForByte(t *testing.T) {
	forSamples(func(schema *arguments.Schema, s sample) {
		if got, repairs, err := schema.Read(s.valid, true); string(got) != s.valid || repairs != nil {
			t.Fatalf("%+v gives %s, %v, %v", s, got, repairs, err)
		}
	})
}

func TestRepairRestoresTheValueAndIsIdempotent(t *testing.T) {
	forSamples(func(schema *arguments.Schema, s sample) {
		once, _, err := schema.Read(s.faulty, true)
		if err != nil || arguments.Canonical(string(once)) != arguments.Canonical(s.valid) {
			t.Fatalf("%+v gives %s, %v", s, once, err)
		}
		if twice, repairs, _ := schema.Read(string(once), true); string(twice) != string(once) || repairs != nil {
			t.Fatalf("%s gives %s, %v", once, twice, repairs)
		}
	})
}

// The empty prefix is left out: it is how providers send a call without arguments.
func TestNoProperPrefixOfAnObjectEverRuns(t *testing.T) {
	forSamples(func(schema *arguments.Schema, s sample) {
		for n := 1; n < len(s.valid); n++ {
			cut := s.valid[:n]
			for _, raw := range []string{cut, encode(cut), "```json\n" + cut + "\n```", cut + "<|call|>", "{}" + cut, s.valid + cut, `{"arguments":` + encode(cut) + "}"} {
				if got, _, err := schema.Read(raw, true); err == nil {
					t.Fatalf("%s ran as %s", raw, got)
				}
			}
		}
	})
}

func FuzzRead(f *testing.F) {
	for _, seed := range append(awkward, `{a: 'b\x41', "c": (1, True,),}`, "```json\n{}{\"n\":\"1.0\"}```</s>", `"{\"list\": \"[{}]\"}"`, `{"a":"\ud83d\ude80\d"}`) {
		f.Add(seed)
	}
	open := arguments.NewSchema([]byte(`{}`))
	typed := arguments.NewSchema([]byte(`{"type": "object", "properties": {"n": {"type": "integer", "minimum": 0}, "a": {"enum": ["b", 1]},
		"list": {"anyOf": [{"type": "array", "items": {"$ref": "#"}}, {"type": "boolean"}]}}}`))
	decode := func(data []byte) (v any) {
		decoder := json.NewDecoder(strings.NewReader(string(data)))
		decoder.UseNumber()
		_ = decoder.Decode(&v)
		return v
	}
	f.Fuzz(func(t *testing.T, raw string) {
		for _, schema := range []*arguments.Schema{open, typed} {
			got, repairs, err := schema.Read(raw, true)
			if err != nil {
				continue
			}
			if !jsontext.Value(got).IsValid() || (repairs == nil) != (string(got) == raw) || schema.Validate(got) != nil {
				t.Fatalf("got %s with %v", got, repairs)
			}
			if again, _, _ := schema.Read(string(got), true); string(again) != string(got) {
				t.Fatalf("%s is repaired again, to %s", got, again)
			}
		}
		if want, ok := decode([]byte(raw)).(map[string]any); ok && jsontext.Value(raw).IsValid() {
			got, _, err := open.Read(raw+"<|call|>", true)
			if limited := err != nil && strings.Contains(err.Code, "_too_"); !limited && !reflect.DeepEqual(decode(got), want) {
				t.Fatalf("got %s, %v", got, err)
			}
		}
	})
}
