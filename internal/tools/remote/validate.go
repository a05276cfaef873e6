package remote

import (
	"bytes"
	"cmp"
	"context"
	"crypto/hmac"
	"encoding/hex"
	"errors"
	"fmt"
	"mime"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/toolsidecar/toolsidecar/internal/text"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const (
	maxSchemaBytes = 256 << 10
	// maxSchemaSteps bounds a validation, which a schema can make exponential.
	maxSchemaSteps = 2_000_000
	maxProblems    = 20
)

func (t *trigger) planChecks(p *plan) (err error) {
	v := &p.Validation
	if v.MaxResponseTime != nil && *v.MaxResponseTime < v.MinResponseTime {
		return invalidConfig("validation.min_response_time is more than max_response_time.")
	}
	if v.SignatureSecret != "" || v.SignatureSecretEnv != "" {
		if p.signatureKey, err = t.credential("validation.signature_secret", v.SignatureSecret, v.SignatureSecretEnv, p.url); err != nil {
			return err
		}
	}
	if v.Schema != nil {
		if p.schema, err = compileSchema(v.Schema); err != nil {
			return invalidConfig("validation.schema cannot be used: %v", err)
		}
	}
	return nil
}

// validate runs every check and fills in the report. The gravest problem gives the failure its code.
func (x *exchange) validate(ctx context.Context, r *report) *tool.Error {
	var code string
	problem := func(kind, format string, args ...any) {
		code = cmp.Or(code, kind)
		if len(r.ValidationErrors) < maxProblems {
			r.ValidationErrors = append(r.ValidationErrors, text.Clip(fmt.Sprintf(format, args...), 500))
		}
	}
	v := &x.Validation
	if x.signatureKey != "" {
		name, algorithm := cmp.Or(v.SignatureHeader, signatureHeader), cmp.Or(v.SignatureAlgorithm, "sha256")
		given := strings.ToLower(x.response.Header.Get(name))
		digest, err := hex.DecodeString(strings.TrimPrefix(given, algorithm+"="))
		if given == "" {
			problem("invalid_signature", "the header %s is missing", name)
		} else if err != nil || !hmac.Equal(digest, sign(algorithm, x.signatureKey, x.received)) {
			problem("invalid_signature", "the header %s is not the body's %s signature", name, algorithm)
		}
	}
	if len(v.ExpectedStatus) > 0 && !v.ExpectedStatus.has(r.StatusCode) {
		problem("unexpected_status", "the status is %d, and expected_status is %v", r.StatusCode, v.ExpectedStatus)
	}
	switch mediaType, _, _ := mime.ParseMediaType(x.response.Header.Get("Content-Type")); {
	case x.schema == nil:
	case !isJSON(mediaType):
		problem("content_type_mismatch", "the Content-Type is %q, and the schema needs JSON", r.Headers["Content-Type"])
	case !r.parsed:
		problem("invalid_json", "the body is not valid JSON")
	default:
		for _, mismatch := range x.schema.check(ctx, r.content) {
			problem("validation_failed", "%s", mismatch)
		}
	}
	if took := x.elapsed.Seconds(); took < v.MinResponseTime {
		problem("validation_failed", "the response time of %.3f s is under min_response_time, %v s", took, v.MinResponseTime)
	} else if v.MaxResponseTime != nil && took > *v.MaxResponseTime {
		problem("validation_failed", "the response time of %.3f s is over max_response_time, %v s", took, *v.MaxResponseTime)
	}
	if r.ValidationPassed = code == ""; r.ValidationPassed {
		return nil
	}
	return tool.Errorf(tool.ExecutionError, code, "the server answered %d, and the response failed validation: %s.",
		r.StatusCode, strings.Join(r.ValidationErrors, "; "))
}

// responseSchema is a model's JSON Schema, for one use. It is also a keyword of each of its own
// subschemas, which is the library's only way to count steps and to stop.
type responseSchema struct {
	compiled *jsonschema.Schema
	steps    int
	stopped  func() error
}

func compileSchema(source []byte) (*responseSchema, error) {
	if len(source) > maxSchemaBytes {
		return nil, fmt.Errorf("it is over the limit of %d KiB", maxSchemaBytes>>10)
	}
	doc, err := jsonschema.UnmarshalJSON(bytes.NewReader(source))
	if err != nil {
		return nil, err
	}
	s := &responseSchema{}
	c := jsonschema.NewCompiler()
	c.UseLoader(jsonschema.SchemeURLLoader{}) // A $ref reads no file and no URL.
	c.AssertVocabs()
	c.RegisterVocabulary(&jsonschema.Vocabulary{
		URL:     "tool:///steps",
		Compile: func(*jsonschema.CompilerContext, map[string]any) (jsonschema.SchemaExt, error) { return s, nil },
	})
	if err := c.AddResource("tool:///schema", doc); err != nil {
		return nil, err
	}
	s.compiled, err = c.Compile("tool:///schema")
	return s, err
}

// Validate implements jsonschema.SchemaExt.
func (s *responseSchema) Validate(*jsonschema.ValidatorContext, any) {
	if s.steps++; s.steps > maxSchemaSteps {
		panic(fmt.Errorf("it takes more than the limit of %d steps", maxSchemaSteps))
	}
	if err := s.stopped(); err != nil {
		panic(err)
	}
}

func (s *responseSchema) check(ctx context.Context, body string) (mismatches []string) {
	defer func() {
		if p := recover(); p != nil {
			mismatches = []string{fmt.Sprintf("the schema could not be checked: %v", p)}
		}
	}()
	s.stopped = ctx.Err
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(body))
	if err == nil {
		err = s.compiled.Validate(value)
	}
	var leaves func(*jsonschema.ValidationError)
	leaves = func(e *jsonschema.ValidationError) {
		if len(e.Causes) == 0 {
			mismatches = append(mismatches, e.Error())
		}
		for _, cause := range e.Causes {
			if len(mismatches) < maxProblems {
				leaves(cause)
			}
		}
	}
	if mismatch, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
		leaves(mismatch)
	} else if err != nil {
		return []string{err.Error()}
	}
	return mismatches
}
