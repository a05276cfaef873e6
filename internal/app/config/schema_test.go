package config_test

import (
	"encoding/json"
	"flag"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/toolsidecar/toolsidecar/internal/app/config"
	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
	"github.com/toolsidecar/toolsidecar/internal/parse/document"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

var update = flag.Bool("update", false, "write sidecar.schema.json")

type object = map[string]any

// scalars are the types that read themselves from text.
var scalars = map[string]object{
	"time.Duration":      {"type": "string", "pattern": `^(0|([0-9.]+(ns|us|µs|ms|s|m|h|d))+)$`},
	"mcp.Seconds":        {"type": []string{"number", "string"}},
	"tool.Limit":         {"anyOf": []object{{"type": "integer", "minimum": 0}, {"const": "unlimited"}}},
	"tool.Verdict":       {"enum": []string{"allow", "ask", "deny"}},
	"sandbox.Tier":       {"enum": []string{"auto", "full", "landlock", "off"}},
	"policy.Amount":      {"type": []string{"string", "number"}},
	"limit.Decimal":      {"type": []string{"string", "number"}},
	"catalog.SchemaText": {"type": []string{"object", "string"}},
	"flow.Mode":          {"enum": []string{"off", "ask", "strict"}},
	"flow.Trust":         {"enum": []string{"trusted", "untrusted"}},
	"flow.Pattern":       {"type": "string"},
	"policy.Condition":   {"type": "string"},
	"policy.Expression":  {"type": "string"},
	"egress.Host":        {"type": "string"},
	"egress.Proxy":       {"type": "string"},
	"sqldb.URL":          {"type": "string"},
}

// comments gives the comment of each field with a yaml tag, by package, type and tag.
func comments(t *testing.T) map[string]string {
	found := map[string]string{}
	for _, pattern := range []string{"../../*/*.go", "../../*/*/*.go", "../../*/*/*/*.go"} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
			st.Must(t, err)
			for node := range ast.Preorder(file) {
				if f, ok := node.(*ast.Field); ok && f.Tag != nil && f.Doc != nil && len(f.Names) == 1 {
					key := reflect.StructTag(strings.Trim(f.Tag.Value, "`")).Get("yaml")
					words := strings.Join(strings.Fields(f.Doc.Text()), " ")
					found[file.Name.Name+"."+f.Names[0].Name+"."+key] = strings.Replace(words, f.Names[0].Name, key, 1)
				}
			}
		}
	}
	return found
}

func schemaOf(t reflect.Type, comments map[string]string) object {
	if scalar := scalars[t.String()]; scalar != nil {
		return maps.Clone(scalar)
	}
	switch t.Kind() {
	case reflect.Pointer:
		return schemaOf(t.Elem(), comments)
	case reflect.Slice:
		return object{"type": []string{"array", "null"}, "items": schemaOf(t.Elem(), comments)}
	case reflect.Map:
		return object{"type": []string{"object", "null"}, "additionalProperties": schemaOf(t.Elem(), comments)}
	case reflect.Struct:
		properties := object{}
		for key, field := range document.Fields(t) {
			property, owner := schemaOf(field.Type, comments), t
			if len(field.Index) > 1 {
				owner = t.FieldByIndex(field.Index[:len(field.Index)-1]).Type
			}
			if words := comments[filepath.Base(owner.PkgPath())+"."+field.Name+"."+key]; words != "" {
				property["description"] = words
			}
			properties[key] = property
		}
		return object{"type": []string{"object", "null"}, "properties": properties, "additionalProperties": false}
	case reflect.Interface:
		return object{}
	case reflect.Bool:
		return object{"type": "boolean"}
	case reflect.String:
		return object{"type": []string{"string", "number", "boolean"}}
	case reflect.Float64:
		return object{"type": "number"}
	default:
		return object{"type": "integer"}
	}
}

func TestSchemaIsUpToDate(t *testing.T) {
	schema := schemaOf(reflect.TypeFor[config.Config](), comments(t))
	schema["$schema"], schema["title"] = "http://json-schema.org/draft-07/schema#", "toolsidecar config"
	want, err := json.MarshalIndent(schema, "", " ")
	st.Must(t, err)
	if want = append(want, '\n'); *update {
		st.Must(t, os.WriteFile("sidecar.schema.json", want, 0o644))
	} else if string(want) != string(config.Schema) {
		t.Error("the schema is out of date; run make generate")
	}
}

func TestSchemaAndLoaderAgree(t *testing.T) {
	schema := arguments.NewSchema(config.Schema)
	for file, valid := range map[string]bool{
		string(config.Starter): true,
		"{limits: {per_turn: unlimited}, mcpServers: {a: {command: x, timeout: 30}}, egress: {allow_internal: ['127.0.0.1:80']}}": true,
		"limits: {per_trun: 1}":    false,
		"policy: {default: maybe}": false,
		"retry: {base_delay: 200}": false,
	} {
		var value any
		st.Must(t, yaml.Unmarshal([]byte(file), &value))
		encoded, err := json.Marshal(value)
		st.Must(t, err)
		_, _, err = config.Load(st.WriteFile(t, "c.yaml", file))
		if bySchema := schema.Validate(encoded); (err == nil) != valid || (bySchema == nil) != valid {
			t.Errorf("%s\nthe loader: %v\nthe schema: %v", file, err, bySchema)
		}
	}
}
