package arguments

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/dlclark/regexp2"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

// compile reads a schema by the draft that it names. Tools often name none, or the wrong one, so a
// schema that does not compile is tried as each of the drafts in use.
func compile(source json.RawMessage) (root *node, err error) {
	defer func() {
		if p := recover(); p != nil { // The library panics on some numbers that it cannot hold.
			root, err = nil, fmt.Errorf("it cannot be compiled: %v", p)
		}
	}()
	doc, err := jsonschema.UnmarshalJSON(bytes.NewReader(source))
	if err != nil {
		return nil, fmt.Errorf("it is not JSON: %w", err)
	}
	top, _ := doc.(map[string]any)
	named, _ := top["$schema"].(string)
	var first error
	for _, draft := range []*jsonschema.Draft{jsonschema.Draft2020, jsonschema.Draft2020, jsonschema.Draft7, jsonschema.Draft4} {
		const location = "tool:///schema"
		c := jsonschema.NewCompiler()
		c.DefaultDraft(draft)
		c.UseLoader(noLoader{})
		c.UseRegexpEngine(compilePattern)
		if err := c.AddResource(location, doc); err != nil {
			return nil, err
		}
		schema, err := c.Compile(location)
		if err == nil {
			return link(schema, strings.Contains(named, "/draft-0"))
		}
		first = cmp.Or(first, err)
		delete(top, "$schema")
	}
	return nil, first
}

type noLoader struct{}

func (noLoader) Load(string) (any, error) {
	return nil, errors.New("references outside the schema are never fetched")
}

// compilePattern prefers Go's engine, which takes linear time. Look-around and back references,
// which common generators emit, need a backtracking one.
func compilePattern(pattern string) (jsonschema.Regexp, error) {
	if re, err := regexp.Compile(pattern); err == nil {
		return re, nil
	}
	re, err := regexp2.Compile(pattern, regexp2.ECMAScript|regexp2.Unicode)
	if err != nil {
		return nil, err
	}
	re.MatchTimeout = patternTimeout
	return backtracking{re}, nil
}

const patternTimeout = time.Second

type backtracking struct{ *regexp2.Regexp }

// slowPattern is the panic of a match that ran out of time. The validator has no other way to hear
// "unknown", and under "not" either answer would let something through.
type slowPattern struct{}

func (b backtracking) MatchString(s string) bool {
	matched, err := b.Regexp.MatchString(s)
	if err != nil {
		panic(slowPattern{})
	}
	return matched
}
