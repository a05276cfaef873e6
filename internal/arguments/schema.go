package arguments

import (
	"bytes"
	"encoding/json"
	"strings"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Schema is a tool's input schema, compiled on first use.
type Schema struct {
	compiled func() (*jsonschema.Schema, error)
}

// NewSchema never fails: a broken schema refuses the calls of its own tool.
func NewSchema(source json.RawMessage) *Schema {
	return &Schema{sync.OnceValues(func() (*jsonschema.Schema, error) {
		doc, err := jsonschema.UnmarshalJSON(bytes.NewReader(source))
		if err != nil {
			return nil, err
		}
		c := jsonschema.NewCompiler()
		c.UseLoader(jsonschema.SchemeURLLoader{})
		if err := c.AddResource("tool:///schema", doc); err != nil {
			return nil, err
		}
		return c.Compile("tool:///schema")
	})}
}

// Read returns the arguments that the tool will be given.
func (s *Schema) Read(raw string) (json.RawMessage, *tool.Error) {
	schema, err := s.compiled()
	if err != nil {
		return nil, tool.Errorf(tool.ExecutionError, "invalid_schema", "The tool's schema is broken, so it did not run: %v", err)
	}
	if raw == "" {
		raw = "{}"
	}
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(raw))
	if _, ok := value.(map[string]any); err != nil || !ok {
		return nil, tool.Invalid("The arguments are not a JSON object, so the tool did not run.")
	}
	if err := schema.Validate(value); err != nil {
		return nil, tool.Invalid("The arguments do not fit the schema, so the tool did not run: %v", err)
	}
	return json.RawMessage(raw), nil
}
