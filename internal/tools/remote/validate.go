package remote

import (
	"cmp"
	"crypto/hmac"
	"encoding/hex"
	"fmt"
	"mime"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

const maxSchemaBytes = 256 << 10

func (t *trigger) planChecks(p *plan) (err error) {
	v := &p.Validation
	if v.MaxResponseTime != nil && *v.MaxResponseTime < v.MinResponseTime {
		return invalidConfig("validation.min_response_time is more than max_response_time.")
	}
	if v.SignatureSecret != "" || v.SignatureSecretEnv != "" {
		if p.signatureKey, err = p.credential("validation.signature_secret", v.SignatureSecret, v.SignatureSecretEnv, p.url); err != nil {
			return err
		}
	}
	if len(v.Schema) > maxSchemaBytes {
		return invalidConfig("validation.schema is over the limit of %d KiB.", maxSchemaBytes>>10)
	}
	if v.Schema != nil {
		if p.schema = arguments.NewSchema(v.Schema); p.schema.Err() != nil {
			return invalidConfig("validation.schema cannot be used: %v", p.schema.Err())
		}
	}
	return nil
}

// validate runs every check and fills in the report. The gravest problem gives the failure its code.
func (x *exchange) validate(r *report) *tool.Error {
	var code string
	problem := func(kind, format string, args ...any) {
		code = cmp.Or(code, kind)
		r.ValidationErrors = append(r.ValidationErrors, text.Clip(fmt.Sprintf(format, args...), 4000))
	}
	v := &x.Validation
	if x.signatureKey != "" {
		name, algorithm := cmp.Or(v.SignatureHeader, signatureHeader), cmp.Or(v.SignatureAlgorithm, "sha256")
		given := strings.ToLower(x.response.Header.Get(name))
		digest, err := hex.DecodeString(strings.TrimPrefix(given, algorithm+"="))
		if given == "" {
			problem(tool.CodeInvalidSignature, "the header %s is missing", name)
		} else if err != nil || !hmac.Equal(digest, sign(algorithm, x.signatureKey, x.received)) {
			problem(tool.CodeInvalidSignature, "the header %s is not the body's %s signature", name, algorithm)
		}
	}
	if len(v.ExpectedStatus) > 0 && !v.ExpectedStatus.has(r.StatusCode) {
		problem(tool.CodeUnexpectedStatus, "the status is %d, and expected_status is %v", r.StatusCode, v.ExpectedStatus)
	}
	switch mediaType, _, _ := mime.ParseMediaType(x.response.Header.Get("Content-Type")); {
	case x.schema == nil:
	case !isJSON(mediaType):
		problem(tool.CodeContentTypeMismatch, "the Content-Type is %q, and the schema needs JSON", r.Headers["Content-Type"])
	case !r.parsed:
		problem(tool.CodeInvalidJSON, "the body is not valid JSON")
	default:
		if err := x.schema.Validate([]byte(r.content)); err != nil {
			problem(tool.CodeValidationFailed, "the body does not fit the schema: %v", err)
		}
	}
	if took := x.elapsed.Seconds(); took < v.MinResponseTime {
		problem(tool.CodeValidationFailed, "the response time of %.3f s is under min_response_time, %v s", took, v.MinResponseTime)
	} else if v.MaxResponseTime != nil && took > *v.MaxResponseTime {
		problem(tool.CodeValidationFailed, "the response time of %.3f s is over max_response_time, %v s", took, *v.MaxResponseTime)
	}
	if r.ValidationPassed = code == ""; r.ValidationPassed {
		return nil
	}
	return tool.Answerf(tool.ExecutionError, code, "the server answered %d, and the response failed validation: %s.",
		r.StatusCode, strings.Join(r.ValidationErrors, "; "))
}
