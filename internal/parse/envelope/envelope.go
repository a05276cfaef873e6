// Package envelope reads the envelopes in which a model packs several calls into one, and joins their
// results. The chain runs the calls.
package envelope

import (
	"crypto/sha256"
	"encoding/base32"
	"encoding/json"
	"fmt"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// MaxChildren is the most calls in one envelope.
const MaxChildren = 10

// Entry is one call of a batch.
type Entry struct {
	Name, Arguments string
	ID              tool.CallID
	// CutOff is as in tool.Request.
	CutOff bool
	// Parent is the id of the envelope that held the call, if one did.
	Parent tool.CallID
	// Position is the call's place under the batch's key.
	Position string
	// Faulty is set for an envelope that could not be opened.
	Faulty *Envelope
}

// NewID makes a call's id of a seed. Mistral takes only nine letters and digits, and the others take that too.
func NewID(seed string) tool.CallID {
	digest := sha256.Sum256([]byte(seed))
	return tool.CallID(base32.StdEncoding.EncodeToString(digest[:])[:9])
}

// format names the keys of one kind of envelope.
type format struct{ list, name, arguments string }

var formats = map[string]format{
	"toolcall":             {"calls", "name", "arguments"},
	"multitooluseparallel": {"tool_uses", "recipient_name", "parameters"},
}

func formatOf(name string) (format, bool) {
	if len(name) > 64 {
		return format{}, false
	}
	letters := strings.Map(func(r rune) rune {
		if strings.ContainsRune("_-.", r) || unicode.IsSpace(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, name)
	f, ok := formats[strings.TrimPrefix(letters, "functions")]
	return f, ok
}

// IsName reports whether a tool with this name would be taken for an envelope.
func IsName(name string) bool {
	_, ok := formatOf(name)
	return ok
}

// An Envelope is a call that holds others.
type Envelope struct {
	Children []Entry
	// Fault says why none of its calls may run.
	Fault *tool.Error
}

// An Opener recognises envelopes and opens them.
type Opener struct {
	// Repair lets a faulty name or syntax with one reading pass.
	Repair bool
	// Readings lists the normalised names that a faulty name may stand for.
	Readings func(name string) []string
}

func (o Opener) recognise(name string) (format, bool) {
	if f, ok := formatOf(name); ok || !o.Repair {
		return f, ok
	}
	for _, reading := range o.Readings(name) {
		if f, ok := formatOf(reading); ok {
			return f, true
		}
	}
	return format{}, false
}

// Flatten replaces each sound envelope by its children, and gives every entry its position. An
// envelope that cannot be opened stays, for the chain to refuse.
func (o Opener) Flatten(entries []Entry) []Entry {
	taken := map[tool.CallID]bool{}
	for _, e := range entries {
		taken[e.ID] = true
	}
	var flat []Entry
	for i, e := range entries {
		e.Position = fmt.Sprint(i)
		if f, ok := o.recognise(e.Name); ok {
			opened := o.open(f, e, taken)
			if opened.Fault == nil {
				flat = append(flat, opened.Children...)
				continue
			}
			e.Faulty = opened
		}
		flat = append(flat, e)
	}
	return flat
}

// Open returns nil for a call that is no envelope.
func (o Opener) Open(call Entry) *Envelope {
	f, ok := o.recognise(call.Name)
	if !ok {
		return nil
	}
	return o.open(f, call, map[tool.CallID]bool{call.ID: true})
}

func (o Opener) open(f format, envelope Entry, taken map[tool.CallID]bool) *Envelope {
	children, err := o.read(f, envelope.Arguments)
	if err != nil && envelope.CutOff {
		return &Envelope{Fault: arguments.CutOff()}
	}
	if err != nil {
		return &Envelope{Fault: tool.Errorf(tool.InvalidParameters, tool.CodeInvalidEnvelope,
			`None of the calls in %s ran: %v. Send {%q: [{%q: "TOOL", %q: {…}}, …]} with at most %d calls, or call each tool by itself.`,
			text.Clip(envelope.Name, 64), err, f.list, f.name, f.arguments, MaxChildren)}
	}
	seed := sha256.Sum256(fmt.Appendf(nil, "%q %q %s", envelope.ID, envelope.Position, envelope.Arguments))
	for i := range children {
		c := &children[i]
		c.ID, c.Parent, c.CutOff = envelope.ID, envelope.ID, envelope.CutOff
		c.Position = strings.TrimPrefix(fmt.Sprintf("%s#%d", envelope.Position, i), "#")
		for again := i > 0 || c.ID == ""; again; again = taken[c.ID] {
			seed = sha256.Sum256(seed[:])
			c.ID = NewID(string(seed[:]))
		}
		taken[c.ID] = true
	}
	return &Envelope{Children: children}
}

func (o Opener) read(f format, raw string) ([]Entry, error) {
	object, err := parse(raw, o.Repair)
	if err != nil {
		return nil, err
	}
	var (
		envelope map[string]json.RawMessage
		items    []json.RawMessage
	)
	if json.Unmarshal(object, &envelope) != nil || len(envelope) != 1 {
		return nil, fmt.Errorf("its arguments must have the one key %q", f.list)
	}
	list := jsontext.Value(unquote(envelope[f.list]))
	if !list.IsValid() || json.Unmarshal(list, &items) != nil || len(items) == 0 {
		return nil, fmt.Errorf("%q must be a list of calls", f.list)
	}
	if len(items) > MaxChildren {
		return nil, fmt.Errorf("it holds %d calls and the limit is %d", len(items), MaxChildren)
	}
	entries := make([]Entry, len(items))
	for i, item := range items {
		if entries[i], err = f.entry(item); err != nil {
			return nil, fmt.Errorf("call %d %w", i+1, err)
		}
		if _, nested := o.recognise(entries[i].Name); nested {
			return nil, fmt.Errorf("call %d is a nested %s", i+1, text.Clip(entries[i].Name, 64))
		}
	}
	return entries, nil
}

func (f format) entry(item json.RawMessage) (e Entry, _ error) {
	var fields map[string]json.RawMessage
	if json.Unmarshal(item, &fields) != nil || json.Unmarshal(fields[f.name], &e.Name) != nil || strings.TrimSpace(e.Name) == "" {
		return e, fmt.Errorf("is not an object with a tool's name in %q", f.name)
	}
	for key := range fields {
		if key != f.name && key != f.arguments && key != "id" {
			return e, fmt.Errorf("has a key other than %q and %q", f.name, f.arguments)
		}
	}
	switch arguments := fields[f.arguments]; jsontext.Value(arguments).Kind() {
	case 0, 'n':
		e.Arguments = "{}"
	case '{', '"':
		e.Arguments = unquote(arguments)
	default:
		return e, fmt.Errorf("has %q that are not an object", f.arguments)
	}
	return e, nil
}

// unquote gives the content of a JSON string, and any other value as it is.
func unquote(value json.RawMessage) string {
	var s string
	if json.Unmarshal(value, &s) != nil {
		return string(value)
	}
	return s
}
