package catalog

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Read returns the arguments that the tool will be given for a model's text, and what was repaired.
func (e *Entry) Read(raw string, repair bool) (json.RawMessage, []tool.Repair, *tool.Error) {
	o := arguments.Options{
		Repair:        repair,
		ReadOnly:      e.Spec.ReadOnly,
		RefuseUnknown: !e.Spec.ReadOnly,
		CheckMarkup:   e.Settings.CheckMarkup == nil || *e.Settings.CheckMarkup,
		IsName:        e.answersTo,
	}
	if aliased, ok := e.Tool.(tool.Aliased); ok {
		o.Aliases = aliased.Aliases()
	}
	o.KeyAliases = merged(e.Settings.KeyAliases, o.KeyAliases)
	return e.Schema.ReadWith(raw, o)
}

// answersTo reports whether the name is some spelling of the tool's.
func (e *Entry) answersTo(name string) bool {
	known := spellings(map[string]*Entry{e.Spec.Name: e})
	return slices.ContainsFunc(forms(name), func(f form) bool { return known[fold(f.name)] != nil })
}

func merged(stronger, weaker map[string]string) map[string]string {
	if len(stronger) == 0 {
		return weaker
	}
	all := map[string]string{}
	maps.Copy(all, weaker)
	maps.Copy(all, stronger)
	return all
}

// SchemaText is a JSON Schema that the operator wrote.
type SchemaText json.RawMessage

// UnmarshalYAML takes a mapping, or a string that holds JSON.
func (s *SchemaText) UnmarshalYAML(node *yaml.Node) error {
	var value any
	if err := node.Decode(&value); err != nil {
		return err
	}
	source, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if written, ok := value.(string); ok {
		source = []byte(written)
	}
	var fields map[string]any
	if json.Unmarshal(source, &fields) != nil || fields == nil {
		return errors.New("a schema is a mapping, such as {type: object}")
	}
	*s = source
	return arguments.NewSchema(source).Err()
}

// useSchema gives the entry the operator's schema, or else a valid form of its own.
func (e *Entry) useSchema() {
	source, flaws := json.RawMessage(e.Settings.Schema), []string(nil)
	if source == nil {
		source, flaws = arguments.MendSchema(e.Spec.Schema)
	}
	if e.Settings.Schema != nil || flaws != nil {
		e.Spec.Schema, e.Schema = source, arguments.NewSchema(source)
		e.Schema.Flaws = flaws
	}
}

// WarnOfFlaws logs, once for each registration, that the tool's schema had to be mended.
func (e *Entry) WarnOfFlaws(ctx context.Context, log *slog.Logger) {
	if e.Schema.Flaws != nil && !e.warned.Swap(true) {
		log.WarnContext(ctx, "a tool's schema is not valid, so a mended one is used; tools.NAME.schema can replace it",
			"tool", e.Spec.Name, "flaws", strings.Join(e.Schema.Flaws, "; "))
	}
}

// Trusted reports whether the operator has said that outsiders cannot write what the tool returns. e may be nil.
func (e *Entry) Trusted() bool {
	return e != nil && e.Settings.Output != nil && bool(*e.Settings.Output)
}
