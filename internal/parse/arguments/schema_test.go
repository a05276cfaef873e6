package arguments_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// read gives the arguments that would run, or the code of the refusal.
func read(schema, raw string) string {
	value, _, err := arguments.NewSchema([]byte(schema)).Read(raw, true)
	if err != nil {
		return err.Code
	}
	return string(value)
}

func TestRepairFollowsTheSchemaWhereItHasOneReading(t *testing.T) {
	const refused = "invalid_arguments"
	const pets = `{"oneOf": [
		{"properties": {"kind": {"const": "cat"}, "n": {"type": "integer"}}, "required": ["kind"]},
		{"properties": {"kind": {"const": "dog"}, "n": {"type": "string"}}, "required": ["kind"]}]}`
	for _, c := range []struct{ schema, value, want string }{
		{`{"anyOf": [{"type": "integer"}, {"type": "array", "items": {"type": "integer"}}]}`, `"5"`, `5`},
		{`{"anyOf": [{"type": "string"}, {"type": "array"}]}`, `"[1]"`, `"[1]"`},
		{`{"anyOf": [{"type": "integer"}, {"type": "number"}]}`, `5.0`, `5.0`},
		{`{"anyOf": [{"enum": ["auto"]}, {"type": "integer"}]}`, `"5"`, `5`},
		{`{"anyOf": [{"enum": ["auto"]}, {"type": "integer"}]}`, `"AUTO"`, `"auto"`},
		{`{"anyOf": [{"enum": ["auto"]}, {"type": "string"}]}`, `"AUTO"`, `"AUTO"`},
		{`{"anyOf": [{"const": "mb"}, {"const": "MB"}]}`, `"Mb"`, refused},
		{`{"anyOf": [{"items": {"type": "integer"}}, {"items": {"type": "string"}}]}`, `["1",2]`, refused},
		{pets, `{"Kind":"CAT","n":"1"}`, `{"kind":"cat","n":1}`},
		{pets, `{"kind":"dog","n":1}`, `{"kind":"dog","n":"1"}`},
		{`{"enum": ["1.5", "created"]}`, `"15"`, refused},
		{`{"enum": ["1.5", "created"]}`, `"-created"`, refused},
		{`{"enum": [1, 2]}`, `"2"`, `2`},
		{`{"type": "array", "items": {"type": "array"}}`, `[1,2]`, refused},
		{`{"prefixItems": [{"type": "string"}], "items": {"type": "boolean"}}`, `[1,"TRUE"]`, `["1",true]`},
		{`{"items": [{"type": "string"}], "additionalItems": {"type": "integer"}}`, `[1,"2"]`, `["1",2]`},
		{`{"allOf": [{"properties": {"a": {"type": "integer"}}}, {"properties": {"A": {}, "input": {}}}]}`, `{"A":"1"}`, `{"A":"1"}`},
		{`{"allOf": [{"properties": {"a": {}}}, {"properties": {"input": {}}}]}`, `{"input":{"a":1}}`, `{"input":{"a":1}}`},
		{`{"properties": {"a": {}}}`, `{"input":{"a":1}}`, `{"a":1}`},
		{`{"type": "object"}`, `{"input":{"a":1}}`, `{"input":{"a":1}}`},
		{`{"properties": {"PATH": {}}, "additionalProperties": {"type": "string"}}`, `{"path":"a","z":"b"}`, `{"path":"a","z":"b"}`},
		{`{"properties": {"ab": {}, "a_b": {}}}`, `{"A-B":1}`, "ambiguous_arguments"},
		{`{"patternProperties": {"^n": {"type": "number"}}}`, `{"z":"1","n":"1","a":"1"}`, `{"z":"1","n":1,"a":"1"}`},
		{`{"if": {"required": ["a"]}, "then": {"properties": {"b": {"type": "integer"}}}}`, `{"a":0,"b":"1"}`, `{"a":0,"b":1}`},
		{`{"pattern": "^(?!\\.)\\w+$"}`, `"a"`, `"a"`},
		{`{"pattern": "^(?!\\.).+$"}`, `".a"`, refused},
		{`{"minimum": 0}`, `1e1001`, "number_too_large"},
		{`{"uniqueItems": true}`, `[` + strings.Repeat("9", 1001) + `]`, "number_too_large"},
	} {
		got := read(`{"properties": {"v": `+c.schema+`}}`, `{"v":`+c.value+`}`)
		if got != c.want && got != `{"v":`+c.want+`}` {
			t.Errorf("%s under %s gives %s, want %s", c.value, c.schema, got, c.want)
		}
	}
}

func TestRefusalNamesEachBadPathAndEchoesNoValue(t *testing.T) {
	schema := arguments.NewSchema([]byte(`{"$schema": "http://json-schema.org/draft-07/schema#", "type": "object",
		"required": ["id"], "additionalProperties": false, "properties": {
		"id": {"type": "integer"}, "n": {"anyOf": [{"type": "integer"}, {"type": "null"}]}, "mode": {"enum": ["a", "b"]},
		"to": {"type": "array", "items": {"$ref": "#/definitions/to"}}},
		"definitions": {"to": {"type": "string", "pattern": "@", "format": "email"}}}`))
	for raw, want := range map[string][]string{
		`{"n": "BAD", "mode": "BAD", "to": ["a@b.example", "BAD"], "x/y": "BAD"}`: {
			"/id: required", "/n: expected integer or null, got string", `/mode: expected one of "a", "b"`, "/to/1: expected a string in the format email", "/x~1y: unknown key",
		},
		`{"to": ["BAD", "BAD`: {"cut off at /to/1"},
		`{"id": BAD}`:         {"expected a value at /id"},
	} {
		_, _, err := schema.Read(raw, true)
		for _, words := range append(want, "did not run", `{"id": integer, "mode"?: "a" | "b", "n"?: integer | null, "to"?: string[]}`) {
			if !strings.Contains(err.Message, words) || strings.Contains(err.Message, "BAD") {
				t.Errorf("want %q and no echo in: %s", words, err.Message)
			}
		}
	}
}

func TestReferencesOutsideTheSchemaAreNeverFetched(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("fetched") }))
	defer server.Close()
	file := filepath.Join(t.TempDir(), "schema.json")
	if err := os.WriteFile(file, []byte("{}"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, ref := range []string{server.URL, "file://" + file, "#"} {
		if got := read(fmt.Sprintf(`{"$ref": %q}`, ref), "{}"); got != "invalid_schema" {
			t.Errorf("%s gives %s", ref, got)
		}
	}
	if got := read(fmt.Sprintf(`{"$schema": %q, "required": ["a"]}`, server.URL), "{}"); got != "invalid_arguments" {
		t.Errorf("an unknown draft gives %s", got)
	}
}

func TestLimitsAreExactAndNamed(t *testing.T) {
	nested := func(n int) string { return `{"a":` + strings.Repeat("[", n-1) + strings.Repeat("]", n-1) + `}` }
	sized := func(n int) string { return `{"a":"` + strings.Repeat("x", n-8) + `"}` }
	for _, raw := range []string{nested(tool.MaxArgumentDepth), sized(tool.MaxArgumentBytes)} {
		if got := read(`{}`, raw); got != raw {
			t.Errorf("at the limit: %.40s", got)
		}
	}
	for _, c := range []struct{ raw, want string }{
		{nested(tool.MaxArgumentDepth + 1), "arguments_too_deep"},
		{fmt.Sprintf("%q", nested(tool.MaxArgumentDepth+1)), "arguments_too_deep"},
		{sized(tool.MaxArgumentBytes + 1), "arguments_too_large"},
		{`{"a":"` + strings.Repeat("\x01", tool.MaxArgumentBytes/4) + `"}`, "arguments_too_large"},
	} {
		if got := read(`{}`, c.raw); got != c.want {
			t.Errorf("%.20q gives %.40s, want %s", c.raw, got, c.want)
		}
	}
}

func TestExponentialValidationIsRefusedInsteadOfRun(t *testing.T) {
	const schema = `{"anyOf": [{"properties": {"a": {"$ref": "#"}}, "required": ["x"]}, {"properties": {"a": {"$ref": "#"}}}]}`
	nested := func(n int) string { return strings.Repeat(`{"a":`, n) + "{}" + strings.Repeat("}", n) }
	if got := read(schema, nested(10)); got != nested(10) {
		t.Errorf("10 levels give %s", got)
	}
	if got := read(schema, nested(100)); got != "arguments_too_complex" {
		t.Errorf("100 levels give %s", got)
	}
}

func TestLongListOfRepairsIsCutAndCounted(t *testing.T) {
	schema := arguments.NewSchema([]byte(`{"properties": {"a": {"items": {"type": "string"}}}}`))
	_, repairs, _ := schema.Read(`{"a": [`+strings.Repeat("1,", 999)+`1]}`, true)
	if len(repairs) != 91 || repairs[90].Detail != "910 more repairs are not listed" {
		t.Errorf("got %v", repairs)
	}
}
