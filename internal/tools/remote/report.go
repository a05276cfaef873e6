package remote

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tidwall/gjson"
	"golang.org/x/net/html/charset"

	"github.com/toolsidecar/toolsidecar/internal/guard/egress"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// report is the tool's output_json.
type report struct {
	Success          bool                       `json:"success"`
	StatusCode       int                        `json:"status_code"`
	StatusText       string                     `json:"status_text"`
	Timestamp        time.Time                  `json:"timestamp"`
	ElapsedMS        float64                    `json:"elapsed_ms"`
	Headers          map[string]string          `json:"headers"`
	Body             any                        `json:"body"`
	Extracted        map[string]json.RawMessage `json:"extracted"`
	ValidationPassed bool                       `json:"validation_passed"`
	ValidationErrors []string                   `json:"validation_errors"`
	RetryCount       int                        `json:"retry_count"`
	Error            *reportedError             `json:"error"`
	// Notes say what the body alone would hide.
	Notes []string `json:"notes,omitempty"`

	// content is the body as redacted text, and parsed says that it is JSON.
	content        string
	parsed, binary bool
	redact         func(string) string
}

type reportedError struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

// report redacts the response before anything reads it, so that neither a schema nor a path can be
// used to probe a secret that the server echoed.
func (x *exchange) report(call *tool.Call) *report {
	r := &report{
		Timestamp: x.start.UTC(), ElapsedMS: float64(x.elapsed.Microseconds()) / 1000, RetryCount: call.Attempt - 1,
		Headers: map[string]string{}, ValidationErrors: []string{},
		redact: x.secrets.Redact,
	}
	if x.response != nil && (x.err == nil || errors.Is(x.err, egress.ErrTooLarge) || errors.Is(x.err, errRedirect)) {
		r.StatusCode, r.StatusText = x.response.StatusCode, http.StatusText(x.response.StatusCode)
		for name, values := range x.response.Header {
			r.Headers[name] = r.redact(strings.Join(values, ", "))
		}
	}
	if x.response != nil && x.err == nil {
		mediaType, content, isText, guessed := decode(x.response.Header.Get("Content-Type"), x.received)
		if x.redirects > 0 && x.response.Request.URL.String() != x.url.String() {
			r.Notes = append(r.Notes, r.redact("After a redirect, this answer is from "+withoutQuery(x.response.Request.URL)))
		}
		if guessed {
			r.Notes = append(r.Notes, "The body is not UTF-8 and its charset is in doubt, so characters beyond ASCII may be wrong.")
		}
		start := strings.TrimLeft(content, " \t\r\n")
		looksLikeJSON := isJSON(mediaType) || strings.HasPrefix(start, "{") || strings.HasPrefix(start, "[")
		switch {
		case !isText:
			r.content, r.binary = fmt.Sprintf("[%d bytes of binary data]", len(x.received)), true
		case looksLikeJSON && json.Valid([]byte(content)):
			r.content = x.secrets.RedactJSON(content)
			r.parsed = r.content == content || json.Valid([]byte(r.content))
		default:
			r.content = r.redact(content)
		}
		if r.Body = r.content; r.parsed {
			r.Body = json.RawMessage(r.content)
		}
	}
	r.extract(x.ExtractFields)
	return r
}

func isJSON(mediaType string) bool {
	return strings.HasSuffix(mediaType, "/json") || strings.HasSuffix(mediaType, "+json")
}

// decode gives a body as UTF-8 text, by its byte order mark, its Content-Type or a page's <meta> tag.
func decode(contentType string, body []byte) (mediaType, content string, isText, guessed bool) {
	mediaType, _, _ = mime.ParseMediaType(contentType) // A malformed one says nothing.
	isPage, valid := mediaType == "" || strings.Contains(mediaType, "html"), utf8.Valid(body)
	// The library reads only the first KiB, and takes whatever it knows nothing of for Windows-1252.
	encoding, name, certain := charset.DetermineEncoding(body, contentType)
	named := certain || isPage && name != "windows-1252"
	if named || isPage && !valid {
		body, _ = encoding.NewDecoder().Bytes(body) // These decoders replace what they cannot read.
	}
	if bytes.IndexByte(body, 0) >= 0 {
		return mediaType, "", false, false
	}
	content = strings.TrimPrefix(text.Valid(string(body)), "\uFEFF")
	return mediaType, content, true, !valid && (!named || strings.Contains(content, "\uFFFD"))
}

// extract fills in the fields at the dotted paths, until they are as large as a body may be.
func (r *report) extract(paths []string) {
	r.Extracted = map[string]json.RawMessage{}
	room := maxBodyBytes
	for _, path := range paths {
		var value json.RawMessage
		if r.parsed {
			value = lookUp(r.content, path)
		}
		if len(value) > room {
			value = fmt.Appendf(nil, `"[left out: the extracted fields are over the limit of %d MiB]"`, maxBodyBytes>>20)
		}
		r.Extracted[path], room = value, room-len(value)
	}
}

// lookUp returns the value at a dotted path of names and indexes, exactly as it was written, or nil.
func lookUp(document, path string) json.RawMessage {
	// Of the library's syntax, only the dots keep their meaning.
	value := gjson.Get(document, strings.ReplaceAll(gjson.Escape(path), `\.`, "."))
	if !value.Exists() || strings.HasPrefix(path, "..") { // That would read JSON Lines.
		return nil
	}
	return json.RawMessage(value.Raw)
}

// output finishes the report with the attempt's failure, which may be nil.
func (r *report) output(e *tool.Error) (tool.Output, error) {
	var failure error
	gist := fmt.Sprintf("%d %x", r.StatusCode, sha256.Sum256([]byte(r.content)))
	if r.Success = e == nil; e != nil {
		e.Message = r.redact(e.Message)
		r.Error, failure, gist = &reportedError{e.Code, e.Message}, e, gist+" "+e.Code
	}
	var encoded bytes.Buffer
	enc := json.NewEncoder(&encoded)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(r); err != nil {
		return tool.Output{}, err
	}
	return tool.Output{JSON: bytes.TrimSpace(encoded.Bytes()), Gist: gist}, failure
}
