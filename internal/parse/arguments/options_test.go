package arguments_test

import (
	"cmp"
	"strings"
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestWhatModelsSendIsReadOrRefused(t *testing.T) {
	schema := arguments.NewSchema([]byte(`{"properties": {"body": {"type": "string"}, "tags": {"type": "array"}, "cmd": {"type": "string"},
		"_from": {"type": "string"}, "_id": {"type": "string"}, "code": {"type": "string", "pattern": "^[a-z]+$"}, "state": {"enum": ["on", "off"]},
		"dry_run": {"type": ["boolean", "null"]}, "notify": {"type": "boolean"},
		"n": {"type": "integer"}, "due": {"type": ["integer", "null"]}, "mode": {"enum": ["none", "all"]}}}`))
	options := arguments.Options{Repair: true, CheckMarkup: true, IsName: func(name string) bool { return name == "post" }}
	options.Aliases = tool.Aliases{KeyAliases: map[string]string{"command": "cmd"}, Argv: "cmd", RawText: "cmd", RawStarts: []string{"#!"}}
	// An empty write means that the text arrives unchanged, and an empty read that it is as for a write.
	for _, c := range []struct{ raw, write, read string }{
		{raw: `{"body": "Hi.</parameter>\n</function>"}`, write: "leaked_markup"},
		{raw: `{"tags": ["a</arg_value>"]}`, write: "leaked_markup"},
		{raw: `{"body": "Hi.<|\"|>"}`, write: "leaked_markup"},
		{raw: `{"body": "Hi.<|\"|>,n:3"}`, write: "leaked_markup"},
		{raw: `{"body": "Hi.</body>\n<tags>[1]"}`, write: "leaked_markup"},
		{raw: `{"body": "Hi.</parameter><parameter=n>3"}`, write: "leaked_markup"},
		{raw: `{"body": "Hi.\n<parameter=n>\n3"}`, write: "leaked_markup"},
		{raw: `{"body": "Write:\n<parameter=n>\n3\n</parameter>\nand so on."}`},
		{raw: `{"body": "It ends at </invoke>, always."}`},
		{raw: `{"body": "what is </invoke>"}`},
		{raw: `{"body": "slow </parameter></invoke>"}`, write: "leaked_markup"},
		{raw: `{"body": "Write <tool_call>x</tool_call>"}`},
		{raw: `{"body": "<body>x</body><tags>y</tags>"}`},
		{raw: `{"cmd": "echo </invoke>"}`},
		{raw: `{"path": "a", "content": "x</invoke>"}`},
		{raw: `{"name": "post", "arguments": {"n": 1}}`, write: `{"n":1}`},
		{raw: `{"name": "post", "parameters": "{\"n\": 1}"}`, write: `{"n":1}`},
		{raw: `{"name": "post", "arguments": {}, "n": 1}`, write: "ambiguous_arguments"},
		{raw: `{"tool": "post", "args": {"n": 1}}`, write: `{"n":1}`},
		{raw: `{"action": "post", "action_input": {"n": 1}}`, write: `{"n":1}`},
		{raw: `{"id": "a", "type": "function", "function": {"name": "post", "arguments": "{\"n\": 1}"}}`, write: `{"n":1}`},
		{raw: `{"arguments": {"name": "post", "params": {"n": 1}}}`, write: `{"n":1}`},
		{raw: `{"function": {"name": "post", "arguments": {}}, "n": 1}`, write: "ambiguous_arguments"},
		{raw: `{"function": {"name": "other", "arguments": {"n": 1}}}`},
		{raw: `{"dry_run": "null"}`, write: "invalid_arguments", read: `{"dry_run":null}`},
		{raw: `{"notify": "None"}`, write: `{}`},
		{raw: `{"name": "other", "arguments": {"n": 1}}`},
		{raw: `{body:<|"|>a "b" \n<|"|>}`, write: `{"body":"a \"b\" \\n"}`},
		{raw: `{body:<|"|>a}`, write: "arguments_truncated"},
		{raw: `{"from": "a"}`, write: `{"_from":"a"}`},
		{raw: `{"id": "a"}`},
		{raw: `{"n": "None", "due": "null", "state": "null", "body": "null", "mode": "None"}`, write: `{"due":null,"body":"null","mode":"none"}`},
		{raw: `{"code": "None"}`, write: "invalid_arguments", read: `{}`},
		{raw: `{"state": "", "n": "", "body": ""}`, write: "invalid_arguments", read: `{"body":""}`},
		{raw: `{"arguments": {"command": "ls"}}`, write: `{"cmd":"ls"}`},
		{raw: `{"command": "ls", "cmd": "rm"}`, write: "ambiguous_arguments"},
		{raw: `{"command": ["echo", "it's $HOME", ""]}`, write: `{"cmd":"echo 'it'\\''s $HOME' ''"}`},
		{raw: `{"cmd": ["ls", "|", "wc"]}`, write: "invalid_arguments"},
		{raw: `{"cmd": ["ls -l"]}`, write: "invalid_arguments"},
		{raw: "#!a\n", write: `{"cmd":"#!a\n"}`},
		{raw: "```sh\n#!a\n```", write: `{"cmd":"#!a\n"}`},
		{raw: "```sh\n#!a\n", write: "invalid_json"},
		{raw: "Sure.", write: "invalid_json"},
	} {
		for readOnly, want := range map[bool]string{false: cmp.Or(c.write, c.raw), true: cmp.Or(c.read, c.write, c.raw)} {
			options.ReadOnly = readOnly
			value, _, err := schema.ReadWith(c.raw, options)
			got := string(value)
			if err != nil {
				got = err.Code
			}
			if got != want {
				t.Errorf("%s (read-only %t) gives %s, want %s", c.raw, readOnly, got, want)
			}
		}
	}
}

func TestSlightlyInvalidSchemaIsMended(t *testing.T) {
	for source, want := range map[string]string{
		`"properties":{"a":{"required":true},"b":{"required":false}}`:           `"properties":{"a":{},"b":{}},"required":["a"]`,
		`"properties":{"a":{"required":"true"},"b":{"required":"False"}}`:       `"properties":{"a":{},"b":{}},"required":["a"]`,
		`"components":{"schemas":{"A":{"type":"int"}}}`:                         `"components":{"schemas":{"A":{"type":"integer"}}}`,
		`"properties":[],"required":null`:                                       `"properties":{}`,
		`"properties":{"a":{"type":["Int","None"]},"b":{"type":"uuid"}}`:        `"properties":{"a":{"type":["integer","null"]},"b":{}}`,
		`"properties":{"a":{"$ref":"#/$defs/A"},"b":{"$ref":"#/properties/a"}}`: `"properties":{"a":{},"b":{"$ref":"#/properties/a"}}`,
		`"not":{"$ref":"other.json"},"oneOf":[{"type":"x"},{"type":"object"}]`:  `"anyOf":[{},{"type":"object"}]`,
		`"properties":{"a":{"minimum":"1","pattern":"(","description":null}}`:   `"properties":{"a":{"minimum":1}}`,
		`"properties":{"a":{"minimum":1,"exclusiveMinimum":true}}`:              `"properties":{"a":{"exclusiveMinimum":1}}`,
		`"properties": {"type": {"default": {"required": true}}}`:               `"properties": {"type": {"default": {"required": true}}}`,
	} {
		got, flaws := arguments.MendSchema([]byte(`{"type":"object",` + source + "}"))
		if string(got) != `{"type":"object",`+want+"}" || (flaws == nil) != (source == want) || arguments.NewSchema(got).Err() != nil {
			t.Errorf("%s became %s: %s", source, got, strings.Join(flaws, "; "))
		}
	}
}

func TestOldKeywordDoesNotSwitchFormatsOn(t *testing.T) {
	const raw = `{"day": "soon"}`
	if got := read(`{"properties": {"day": {"format": "date"}, "pair": {"items": [{}]}}}`, raw); got != raw {
		t.Errorf("got %s", got)
	}
}
