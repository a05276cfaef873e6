package remote_test

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// rig is a sidecar that allows remote_trigger, on a network with a server at api.example.com.
type rig struct {
	*st.Sidecar
	*st.Internet
	t      *testing.T
	secure *httptest.Server
	mu     sync.Mutex
	seen   []request
}

type request struct {
	*http.Request
	body string
}

type report struct {
	Success          bool
	StatusCode       int    `json:"status_code"`
	StatusText       string `json:"status_text"`
	Headers          map[string]string
	Body, Extracted  json.RawMessage
	ValidationPassed bool     `json:"validation_passed"`
	ValidationErrors []string `json:"validation_errors"`
	RetryCount       int      `json:"retry_count"`
	Error            struct{ Code string }
}

func start(t *testing.T, config string, handler http.HandlerFunc) *rig {
	t.Helper()
	r := &rig{t: t, Internet: st.NewInternet(t)}
	r.secure = r.Serve("api.example.com", r.recorded(handler))
	r.Sidecar = st.Start(t, st.Config("policy: {default: allow}\nretry: {base_delay: 1ms}\n"+config), r.Option())
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: r.secure.Certificate().Raw})
	st.Must(t, os.WriteFile(filepath.Join(r.Workspace, "ca.pem"), append([]byte("\uFEFF"), certificate...), 0o600))
	return r
}

func (r *rig) recorded(handler http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		r.mu.Lock()
		r.seen = append(r.seen, request{req.Clone(req.Context()), string(body)})
		r.mu.Unlock()
		req.Body = io.NopCloser(bytes.NewReader(body))
		handler(w, req)
	}
}

// take returns the requests that have arrived since it was last called.
func (r *rig) take() []request {
	r.mu.Lock()
	defer r.mu.Unlock()
	seen := r.seen
	r.seen = nil
	return seen
}

// arguments makes a call of a URL, or of a path on the server, and of more fields.
func arguments(url, fields string) string {
	if strings.HasPrefix(url, "/") {
		url = "http://api.example.com" + url
	}
	return strings.TrimSuffix(fmt.Sprintf(`{"url":%q,%s`, url, fields), ",") + "}"
}

// call ends the test unless the call ends with the status and the error code.
func (r *rig) call(status tool.Status, code, url, fields string, options ...st.CallOption) (*pb.ToolResult, report) {
	r.t.Helper()
	result := r.Execute("remote_trigger", arguments(url, fields), options...)
	st.Want(r.t, result, status)
	var out report
	if status != tool.Refused && status != tool.ApprovalRequired {
		st.Must(r.t, json.Unmarshal([]byte(result.GetOutputJson()), &out))
		st.Equal(r.t, "success", out.Success, code == "")
		st.Equal(r.t, "the output's error code", out.Error.Code, code)
	}
	if result.GetError().GetCode() != code {
		r.t.Fatalf("the error of %s %s is %v, want the code %q", url, fields, result.GetError(), code)
	}
	return result, out
}

// answer replies as its query says: status, type, body, and any other name as a header.
func answer(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	for name := range query {
		if name != "status" && name != "body" && name != "type" {
			w.Header().Set(name, query.Get(name))
		}
	}
	w.Header().Set("Content-Type", query.Get("type"))
	if status, err := strconv.Atoi(query.Get("status")); err == nil {
		w.WriteHeader(status)
	}
	fmt.Fprint(w, query.Get("body"))
}

func TestRequestIsSentAsGiven(t *testing.T) {
	t.Parallel()
	r := start(t, "", answer)
	r.call(tool.OK, "", "/a b?z=%2f&s=x y", `"params":{"n":9007199254740993,"l":["é",true],"none":null},"headers":{"x-n":1},"body":{"b": 1.0, "a": "<"}`)
	r.call(tool.OK, "", "/", `"method":"PUT","body":"a=1\n","headers":{"content-type":"text/csv"},"connection_pool_size":5`)
	seen := r.take()
	st.Equal(t, "first", fmt.Sprint(seen[0].Method, seen[0].RequestURI, seen[0].Header["X-N"], seen[0].Header["Content-Type"], seen[0].body),
		`POST/a%20b?z=%2f&s=x%20y&l=%C3%A9&l=true&n=9007199254740993[1] [application/json]{"b":1.0,"a":"<"}`)
	st.Equal(t, "second", fmt.Sprint(seen[1].Method, seen[1].Header["Content-Type"], seen[1].body), "PUT[text/csv]a=1\n")
	for _, method := range []string{"GET", "PATCH", "DELETE", "HEAD", "OPTIONS"} {
		r.call(tool.OK, "", "/", `"method":"`+method+`"`)
		st.Equal(t, "method", r.take()[0].Method, method)
	}
	st.Equal(t, "connections", len(r.Dialed()), 1)
}

func TestOutputHoldsTheResponse(t *testing.T) {
	t.Parallel()
	r := start(t, "", answer)
	result, out := r.call(tool.OK, "", `/?status=201&X-Id=7&type=application/json&body={"a":{"l":[1,{"id":9007199254740993}]}}`,
		`"extract_fields":["a.l.1.id","a.l.2","a.x.y","a.l.0.z"]`)
	st.Equal(t, "status", fmt.Sprint(out.StatusCode, out.StatusText, out.Headers["X-Id"], out.ValidationPassed), "201Created7true")
	st.Equal(t, "extracted", string(out.Extracted), `{"a.l.0.z":null,"a.l.1.id":9007199254740993,"a.l.2":null,"a.x.y":null}`)
	var fields map[string]any
	st.Must(t, json.Unmarshal([]byte(result.GetOutputJson()), &fields))
	for name := range strings.FieldsSeq("success status_code status_text timestamp elapsed_ms headers body extracted validation_passed validation_errors retry_count error") {
		if _, ok := fields[name]; !ok {
			t.Errorf("the output lacks %s", name)
		}
	}
	for query, want := range map[string]string{
		"type=text/plain&body=42":                          `"42"`,
		"type=text/plain&body=[1]":                         `[1]`,
		"type=application/json&body=%EF%BB%BF42":           `42`,
		"type=application/json&body={":                     `"{"`,
		"type=text/plain%3Bcharset=iso-8859-1&body=caf%E9": `"café"`,
		"type=image/png&body=%89%00%01":                    `"[3 bytes of binary data]"`,
	} {
		_, out := r.call(tool.OK, "", "/?"+query, "")
		st.Equal(t, query, string(out.Body), want)
	}
}

func TestEachStatusHasItsCode(t *testing.T) {
	t.Parallel()
	r := start(t, "", answer)
	for status, code := range map[int]string{
		400: "unexpected_status", 401: "auth_failed", 403: "forbidden", 404: "not_found", 413: "body_too_large", 429: "rate_limited", 500: "server_error", 503: "server_error",
	} {
		want := map[bool]tool.Status{true: tool.Failed, false: tool.OutcomeUnknown}[status < 500]
		result, out := r.call(want, code, fmt.Sprintf("/%d?body=because&status=%[1]d", status), `"retry":{"enabled":false}`)
		st.Want(t, result, want, "because")
		st.Equal(t, "status", out.StatusCode, status)
		st.Equal(t, "requests", len(r.take()), 1)
	}
}

func TestUnusableCallIsRefusedUnsent(t *testing.T) {
	t.Parallel()
	r := start(t, "", answer)
	for _, url := range []string{"", "example.com", "ftp://example.com", "http://", "http://a b/", "http://example.com:99999", "/" + strings.Repeat("a", 70000)} {
		r.call(tool.Refused, "invalid_url", url, "")
	}
	st.Must(t, os.Symlink(t.TempDir(), filepath.Join(r.Workspace, "link")))
	for _, fields := range []string{
		`"headers":{"X":"a\r\nY: b"}`, `"headers":{"a b":"c"}`, `"headers":{"Host":"other.test"}`, `"headers":{"a":"1","A":"2"}`,
		`"auth":{"type":"bearer"}`, `"auth":{"type":"bearer","token":"a\nb"}`, `"auth":{"type":"bearer","token":"a","token_env":"B"}`,
		`"auth":{"type":"api_key","value":"v"}`, `"auth":{"type":"oauth2"}`, `"auth":{"type":"basic","username":"a:b"}`,
		`"ca_bundle_path":"../ca.pem"`, `"ca_bundle_path":"link/ca.pem"`, `"ca_bundle_path":"none.pem"`, `"ca_bundle_path":"."`,
		`"validation":{"schema":{"type":"thing"}}`, `"validation":{"min_response_time":2,"max_response_time":1}`,
		fmt.Sprintf(`"validation":{"schema":{"$ref":"file://%s/ca.pem"}}`, r.Workspace),
	} {
		r.call(tool.Refused, "invalid_config", "/", fields)
	}
	st.Equal(t, "dials", len(r.Dialed()), 0)
}

func TestBodyIsCappedAfterDecompression(t *testing.T) {
	t.Parallel()
	r := start(t, "", func(w http.ResponseWriter, req *http.Request) {
		size, _ := strconv.Atoi(req.URL.RawQuery)
		w.Header().Set("Content-Encoding", req.URL.Path[1:])
		z := map[string]io.WriteCloser{"/gzip": gzip.NewWriter(w), "/deflate": zlib.NewWriter(w)}[req.URL.Path]
		_, _ = z.Write(bytes.Repeat([]byte("a"), size))
		z.Close()
	})
	for _, path := range []string{"/gzip", "/deflate"} {
		_, out := r.call(tool.OK, "", path+"?3", `"headers":{"Accept-Encoding":"br"}`)
		st.Equal(t, "body", string(out.Body), `"aaa"`)
		_, out = r.call(tool.Failed, "body_too_large", fmt.Sprint(path, "?", 10<<20+1), "")
		st.Equal(t, "status", out.StatusCode, 200)
	}
}

func TestCertificatesAreChecked(t *testing.T) {
	t.Parallel()
	r := start(t, "", answer)
	r.call(tool.OK, "", "https://api.example.com", `"ca_bundle_path":"ca.pem"`)
	result, _ := r.call(tool.Failed, "ssl_error", "https://api.example.com", "")
	st.Equal(t, "attempts", result.GetAttempts(), 1)
	r.call(tool.Failed, "ssl_error", "https://api.example.com:80", "")
	st.Equal(t, "requests", len(r.take()), 1)
}

func TestUnknownNameIsADNSFailure(t *testing.T) {
	t.Parallel()
	result, _ := start(t, "", answer).call(tool.Failed, "dns_failure", "http://nowhere.test", "")
	st.Equal(t, "attempts", result.GetAttempts(), 1)
}

func TestPlanningModeLetsOnlyReadsThrough(t *testing.T) {
	t.Parallel()
	r := start(t, "", answer)
	planning := st.In(&pb.Session{Planning: true})
	r.call(tool.OK, "", "/", `"method":"GET"`, planning)
	st.Want(t, r.Execute("remote_trigger", arguments("/", `"method":"DELETE"`), planning), tool.Refused)
	st.Equal(t, "requests", len(r.take()), 1)
}

func TestSameAnswerAgainAndAgainIsALoop(t *testing.T) {
	t.Parallel()
	r := start(t, "limits: {repeats: 2}", answer)
	r.call(tool.OK, "", "/", "")
	r.call(tool.OK, "", "/", "")
	st.Want(t, r.Execute("remote_trigger", arguments("/", "")), tool.Refused)
}

func TestResponseIsValidated(t *testing.T) {
	t.Parallel()
	r := start(t, "", answer)
	const (
		schema = `"schema":{"type":"object","required":["id"],"properties":{"id":{"$ref":"#/$defs/id"}},"$defs":{"id":{"type":"integer"}}}`
		signed = "body=hi&X-Signature="
	)
	for i, c := range []struct{ query, validation, code string }{
		{"status=404", `"expected_status":[200,404]`, ""},
		{"status=503", `"expected_status":503`, ""},
		{"status=302&Location=/elsewhere", `"expected_status":302`, ""},
		{"status=200", `"expected_status":201`, "unexpected_status"},
		{"", `"min_response_time":0,"max_response_time":300`, ""},
		{"", `"min_response_time":300`, "validation_failed"},
		{"", `"max_response_time":0`, "validation_failed"},
		{`type=application/problem%2Bjson&body={"id":1}`, schema, ""},
		{`type=application/json&body={"id":"1"}`, schema, "validation_failed"},
		{`type=text/html&body={"id":1}`, schema, "content_type_mismatch"},
		{`type=application/json&body={"id"`, schema, "invalid_json"},
		{signed + hexMAC("sha256", "hi"), `"signature_secret":"signing-key"`, ""},
		{signed + "sha256=" + strings.ToUpper(hexMAC("sha256", "hi")), `"signature_secret":"signing-key"`, ""},
		{"body=hi&Sig=" + hexMAC("sha1", "hi"), `"signature_secret":"signing-key","signature_header":"Sig","signature_algorithm":"sha1"`, ""},
		{signed + hexMAC("sha256", "other"), `"signature_secret":"signing-key"`, "invalid_signature"},
		{signed + hexMAC("sha256", "hi")[:10], `"signature_secret":"signing-key"`, "invalid_signature"},
		{"body=hi", `"signature_secret":"signing-key"`, "invalid_signature"},
	} {
		status := map[bool]tool.Status{true: tool.OK, false: tool.Failed}[c.code == ""]
		_, out := r.call(status, c.code, fmt.Sprintf("/%d?%s", i, c.query), `"validation":{`+c.validation+`}`)
		st.Equal(t, "validation_passed", out.ValidationPassed, c.code == "")
		st.Equal(t, "no validation_errors", len(out.ValidationErrors) == 0, c.code == "")
		st.Equal(t, "requests", len(r.take()), 1)
	}
}

func TestExponentialSchemaEnds(t *testing.T) {
	t.Parallel()
	defs := []string{`"d60":{"type":"integer"}`}
	for i := range 60 {
		defs = append(defs, fmt.Sprintf(`"d%d":{"allOf":[{"$ref":"#/$defs/d%d"},{"$ref":"#/$defs/d%[2]d"}]}`, i, i+1))
	}
	_, out := start(t, "", answer).call(tool.Failed, "validation_failed", "/?type=application/json&body=1",
		`"timeout":1,"validation":{"schema":{"$ref":"#/$defs/d0","$defs":{`+strings.Join(defs, ",")+`}}}`)
	if !slices.ContainsFunc(out.ValidationErrors, func(e string) bool { return strings.Contains(e, "too complex") }) {
		t.Error(out.ValidationErrors)
	}
}
