package arguments_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
)

func TestWithDefaultsFillsMissingKeysAtAnyDepth(t *testing.T) {
	schema := arguments.NewSchema([]byte(`{"properties": {
		"force": {"default": true}, "id": {"$ref": "#/$defs/id"},
		"options": {"anyOf": [{"$ref": "#/$defs/options"}, {"type": "null"}]},
		"more": {"$ref": "#/$defs/options", "default": {}},
		"list": {"items": {"$ref": "#/$defs/options"}}},
		"$defs": {"id": {"default": 9007199254740993}, "options": {"type": "object", "properties": {"n": {"default": 1}}}}}`))
	for args, want := range map[string]string{
		`{}`: `{"force":true,"id":9007199254740993,"more":{"n":1}}`,
		`{"force":null,"id":1.50,"options":{},"list":[{},{"n":2}]}`: `{"force":null,"id":1.50,"list":[{"n":1},{"n":2}],"more":{"n":1},"options":{"n":1}}`,
	} {
		filled := schema.WithDefaults([]byte(args))
		if got, _ := json.Marshal(filled); string(got) != want {
			t.Errorf("%s gives %s, want %s", args, got, want)
		}
		filled["more"].(map[string]any)["n"] = "the caller's own"
	}
}

func TestWithDefaultsEndsOnARecursiveDefault(t *testing.T) {
	schema := arguments.NewSchema([]byte(`{"properties": {"next": {"$ref": "#", "default": {}}}}`))
	if got, _ := json.Marshal(schema.WithDefaults([]byte(`{}`))); strings.Count(string(got), "next") != 4 {
		t.Errorf("got %s", got)
	}
}

func TestValidateTakesAnyJSONValueAndRepairsNothing(t *testing.T) {
	schema := arguments.NewSchema([]byte(`{"type": "array", "items": {"type": "integer"}}`))
	for value, want := range map[string]string{`[1, 2]`: "", `[1, "2"]`: "/1: expected integer, got string", `[1,]`: "not JSON", ``: "not JSON"} {
		if err := schema.Validate([]byte(value)); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", value, err, want)
		}
	}
}
