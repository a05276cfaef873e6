// Package arguments turns a model's argument text into a JSON object that fits a tool's schema. It
// repairs a fault only where the text has one faithful reading, and refuses all else.
package arguments

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// Schema is a JSON Schema, compiled on first use. It is safe for concurrent use.
type Schema struct {
	// Flaws say what was wrong with the schema that this one was mended from.
	Flaws []string

	root      func() (*node, error)
	signature func() string
	// mayDefault is false for a schema that is sure to have no default.
	mayDefault bool
}

// NewSchema never fails: a broken schema refuses the calls of its own tool.
func NewSchema(source json.RawMessage) *Schema {
	s := &Schema{root: sync.OnceValues(func() (*node, error) { return compile(source) })}
	s.mayDefault = bytes.Contains(source, []byte(`"default"`))
	s.signature = sync.OnceValue(func() string {
		root, err := s.root()
		if err != nil {
			return ""
		}
		return signature(root)
	})
	return s
}

// Parameters returns the top-level keys in no order, or nil where the schema does not list them all.
func (s *Schema) Parameters() []string {
	root, err := s.root()
	if err != nil || root.keys.free || len(root.keys.patterns) > 0 {
		return nil
	}
	return slices.Collect(maps.Keys(root.keys.exact))
}

// Err says why the schema cannot be used, or returns nil.
func (s *Schema) Err() error {
	_, err := s.root()
	return err
}

// Signature shows a model the parameters in one line. It is empty for a broken schema.
func (s *Schema) Signature() string { return s.signature() }

// Read returns the arguments that the tool will be given, and what was repaired on the way. Text
// that needs no repair is returned byte for byte. Unless repair is set, any other is refused.
func (s *Schema) Read(raw string, repair bool) (json.RawMessage, []tool.Repair, *tool.Error) {
	return s.ReadWith(raw, Options{Repair: repair})
}

// ReadWith is Read for a tool of which more is known than its schema.
func (s *Schema) ReadWith(raw string, o Options) (json.RawMessage, []tool.Repair, *tool.Error) {
	root, err := s.root()
	if err != nil {
		return nil, nil, tool.Errorf(tool.ExecutionError, tool.CodeInvalidSchema,
			"The tool did not run, and no arguments will help, because its schema is broken: %s", text.Clip(err.Error(), 1000))
	}
	r := newReading(len(raw))
	r.Options = o
	var v any
	if bare, ok := r.rawText(raw); ok {
		v = bare
	} else {
		v = r.parseObject(raw, o.Repair)
	}
	if top, ok := v.(object); ok && r.fault == nil {
		r.guard(func() {
			top = r.withoutCall(&root.keys, top)
			v = top
			if o.Repair {
				v = r.mend(root, r.withoutAliases(&root.keys, top))
			}
			if mended, ok := v.(object); ok && o.Repair {
				v = r.withCommandLine(mended)
			}
			if o.CheckMarkup {
				r.checkMarkup(&root.keys, "", v)
			}
			err = r.validate(root, v)
			if err == nil && o.RefuseUnknown {
				r.checkKeys([]*node{root}, v)
			}
		})
	}
	switch {
	case r.fault != nil:
	case r.steps < 0:
		r.refuse(tool.CodeArgumentsTooComplex, "the arguments are too complex to check against its schema. Send smaller or flatter ones.")
	case err != nil:
		r.refuse(tool.CodeInvalidArguments, "the arguments do not fit its schema.\n- %s", strings.Join(explain(err), "\n- "))
	case r.changes == 0:
		return json.RawMessage(raw), nil, nil
	default:
		if mended := r.encode(v, len(raw)); r.fault == nil {
			return mended, r.listed(), nil
		}
	}
	r.fault.Message += r.advice(v) + "\nParameters: " + s.Signature()
	return nil, nil, r.fault
}

func (r *reading) parseObject(raw string, repair bool) any {
	if r.checkSize(len(raw)); r.fault != nil {
		return nil
	}
	v := r.parse(raw, !repair)
	if v == nil && repair && r.fault == nil {
		r.note("empty_arguments", "read nothing as {}")
		return object{}
	}
	if kindOf(v) != isObject {
		r.refuse(tool.CodeInvalidArguments, "the arguments must be one JSON object, which is {} if there are none.")
	}
	return v
}

func (r *reading) checkSize(n int) {
	if n > tool.MaxArgumentBytes {
		r.refuse(tool.CodeArgumentsTooLarge, "the arguments have %d bytes and the limit is %d MiB. Split the work into smaller calls.",
			n, tool.MaxArgumentBytes>>20)
	}
}

// encode holds repaired arguments to the limits, which escapes and added arrays may have passed.
func (r *reading) encode(v any, sizeHint int) json.RawMessage {
	if depthOf(v) > tool.MaxArgumentDepth {
		r.tooDeep()
	}
	encoded := appendJSON(make([]byte, 0, sizeHint), v)
	r.checkSize(len(encoded))
	return encoded
}

// Validate checks any JSON value against the schema, and repairs nothing. The error names each bad
// path and what was expected there.
func (s *Schema) Validate(value json.RawMessage) error {
	root, err := s.root()
	if err != nil {
		return errors.New("the schema is broken: " + text.Clip(err.Error(), 1000))
	}
	r := newReading(len(value))
	v := r.parse(string(value), true)
	if r.fault != nil || !json.Valid(value) {
		return errors.New("the value is not JSON with distinct keys, at most 200 levels and numbers of at most 1000 digits")
	}
	if r.guard(func() { err = r.validate(root, v) }); r.steps < 0 {
		return errTooComplex
	}
	if err != nil {
		return errors.New(strings.Join(explain(err), "; "))
	}
	return nil
}

// Keys returns the top-level keys of argument text that may be malformed, or nil if it cannot be read.
func Keys(raw string) (keys []string) {
	r := newReading(len(raw))
	if o, ok := r.parseObject(raw, true).(object); ok && r.fault == nil {
		for _, m := range o {
			keys = append(keys, m.key)
		}
	}
	return keys
}

// CutOff is the refusal of a call that its provider reports as incomplete.
func CutOff() *tool.Error {
	return tool.Errorf(tool.InvalidParameters, tool.CodeArgumentsTruncated, "The tool did not run: your message was cut off, by the token limit "+
		"or a filter, so the call may be incomplete. Send the whole call again, in smaller pieces if it is long.")
}
