package message

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

var (
	unsafeInName = regexp.MustCompile(`[^A-Za-z0-9_-]`)
	plainKey     = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,64}$`)
)

// safeName differs from the name only in separators, as far as it can, so that a call of it finds its tool.
func safeName(f Format, name string) string {
	name = cmp.Or(unsafeInName.ReplaceAllString(text.Head(name, 64), "_"), "unknown_tool")
	if f == Gemini && name[0] <= '9' { // A digit or a hyphen.
		return text.Head("_"+name, 64)
	}
	return name
}

// Define gives the JSON list that a request takes as its tools.
func Define(f Format, tools []*pb.Tool) string {
	var all []object
	for _, t := range tools {
		about := newObject("name", safeName(f, t.GetName()), "description", cmp.Or(t.GetDescription(), t.GetName()))
		switch schema := parameters(t.GetInputSchemaJson()); f {
		case OpenAI:
			about = newObject("type", "function", "function", about.with("parameters", schema))
		case Responses:
			about = about.with("type", "function", "parameters", schema, "strict", false)
		case Anthropic:
			about = about.with("input_schema", withPlainKeys(schema))
		case Bedrock:
			about = newObject("toolSpec", about.with("inputSchema", newObject("json", withPlainKeys(schema))))
		case Gemini:
			about = about.with("parametersJsonSchema", schema)
		}
		all = append(all, about)
	}
	if f == Gemini && len(all) > 0 {
		all = []object{newObject("functionDeclarations", all)}
	}
	return string(encode(all))
}

// Warnings says why a provider may refuse a list of so many tools.
func Warnings(f Format, tools int) []string {
	const most = 128
	if tools <= most || f != OpenAI && f != Responses {
		return nil
	}
	return []string{fmt.Sprintf("There are %d tools, and OpenAI takes %d. Make some deferred (session.deferred_tools), so that the model searches for them.", tools, most)}
}

// withPlainKeys describes a parameter such as "$filter" in words, since Anthropic refuses a request for it.
func withPlainKeys(schema object) object {
	var plain object
	notes, required := []string{schema.str("description")}, requiredOf(schema)
	for _, p := range schema.obj("properties") {
		if plainKey.MatchString(p.key) {
			plain = append(plain, p)
			continue
		}
		verb := "takes"
		if slices.Contains(required, p.key) {
			verb = "give"
		}
		notes = append(notes, fmt.Sprintf("Also %s the key %s: %s.", verb, encode(p.key), p.value))
	}
	if len(notes) == 1 {
		return schema
	}
	required = slices.DeleteFunc(required, func(key string) bool { return !plainKey.MatchString(key) })
	return schema.without("additionalProperties", "unevaluatedProperties").
		with("properties", plain, "required", required, "description", strings.TrimSpace(strings.Join(notes, " ")))
}
