package wasm

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/toolsidecar/toolsidecar/internal/guard/egress"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const (
	maxRequests    = 50
	maxHeadBytes   = 64 << 10
	maxBodyBytes   = 10 << 20
	requestTimeout = 30 * time.Second
)

// lowerRequest is http-request, given the arguments that all its versions have and the two that differ.
func (in *instance) lowerRequest(s []uint64, timeoutMS uint32, result uint64) {
	var body []byte
	if uint32(s[6]) == caseSome {
		body = in.view(s[7], s[8])
	}
	ctx, cancel := context.WithTimeout(in.ctx, cmp.Or(time.Duration(timeoutMS)*time.Millisecond, requestTimeout))
	defer cancel()
	request, err := in.newRequest(ctx, strings.ToUpper(in.name(s[0], s[1])), in.view(s[2], s[3]), in.view(s[4], s[5]), body)
	var r response
	if err == nil {
		r, err = in.send(request)
	}
	if err != nil {
		in.answer(result, caseError, in.secrets.Redact(egress.Cause(err).Error()))
		return
	}
	headersAt, headersSize := in.give(r.headers)
	bodyAt, bodySize := in.give(r.body)
	in.put(result, caseOK, uint64(r.status), headersAt, headersSize, bodyAt, bodySize)
}

func (in *instance) newRequest(ctx context.Context, method string, rawURL, headersJSON, body []byte) (*http.Request, error) {
	if len(rawURL)+len(headersJSON) > maxHeadBytes || len(body) > maxBodyBytes {
		return nil, fmt.Errorf("a request may have %d KiB of URL and headers, and a body of %d MiB", maxHeadBytes>>10, maxBodyBytes>>20)
	}
	u, err := url.Parse(string(rawURL))
	switch {
	case err != nil:
		return nil, fmt.Errorf("the URL cannot be read: %w", egress.Cause(err))
	case u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil:
		return nil, errors.New("the URL must start with http:// or https:// and a host, with no user name")
	case !slices.Contains(methods, method) || !in.granted.allowsRequest(method, u):
		return nil, fmt.Errorf("the capability http does not cover %.20s %s://%.300s", method, u.Scheme, u.Host+u.Path)
	case in.withholds(func(c *Capabilities) bool { return !writes(method) && c.allowsRequest(method, u) }):
		return nil, errWithheld
	}
	var headers map[string]string
	if len(bytes.TrimSpace(headersJSON)) > 0 && json.Unmarshal(headersJSON, &headers) != nil {
		return nil, errors.New("headers-json must be a JSON object of strings")
	}
	// The URL has parsed, so no placeholder stands in its host, and an escaped value cannot change the host.
	path, query, hasQuery := strings.Cut(string(rawURL), "?")
	path, pathErr := in.fill(path, u, url.PathEscape)
	query, queryErr := in.fill(query, u, url.QueryEscape)
	if err := cmp.Or(pathErr, queryErr); err != nil {
		return nil, err
	}
	if hasQuery {
		path += "?" + egress.EscapeQuery(query)
	}
	// The body is copied, since the transport may still read it when the guest runs again.
	request, err := http.NewRequestWithContext(ctx, method, path, bytes.NewReader(bytes.Clone(body)))
	if err != nil {
		return nil, err
	}
	request.Header.Set("User-Agent", "toolsidecar/"+tool.Version)
	for name, value := range headers {
		if value, err = in.fill(value, u, func(s string) string { return s }); err != nil {
			return nil, err
		}
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, fmt.Errorf("the header %.100q has a line break or another character that a header cannot have", name)
		}
		request.Header.Set(name, value)
	}
	egress.DropTransportHeaders(request.Header)
	return request, nil
}

var placeholder = regexp.MustCompile(`\{[A-Za-z_][\w.-]*\}`)

// fill puts secrets in the place of their names. Braces around a name in lower case that is not a
// granted secret are just text.
func (in *instance) fill(template string, to *url.URL, escape func(string) string) (filled string, err error) {
	secrets := in.secrets
	filled = placeholder.ReplaceAllStringFunc(template, func(braced string) string {
		name := braced[1 : len(braced)-1]
		switch granted := in.granted.allowsSecret(name); {
		case granted && secrets.Configured(name) && in.withholds(func(c *Capabilities) bool { return c.allowsSecret(name) }):
			err = cmp.Or(err, errWithheld)
		case granted && secrets.Configured(name):
			value, refusal := secrets.Resolve(name, to)
			err = cmp.Or(err, refusal)
			return escape(value)
		case granted && (slices.Contains(in.granted.Secrets.Allowed, name) || name == strings.ToUpper(name)):
			err = cmp.Or(err, fmt.Errorf("the secret %s does not stand under secrets: in the sidecar's config", name))
		case name == strings.ToUpper(name):
			err = cmp.Or(err, fmt.Errorf("the capability secrets does not cover %.100s", name))
		}
		return braced
	})
	return filled, err
}

// response is redacted.
type response struct {
	status        int
	headers, body string
}

func (in *instance) send(request *http.Request) (response, error) {
	m := in.tool.manager
	if in.requests++; in.requests > maxRequests {
		return response{}, fmt.Errorf("a call may make at most %d HTTP requests", maxRequests)
	}
	if !in.tool.requests.AllowN(m.Now(), 1) {
		return response{}, fmt.Errorf("the tool is over its rate limit of %d HTTP requests a minute (wasm.http_per_minute)", m.Settings.HTTPPerMinute)
	}
	in.leaveCore()
	var connected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}
	answer, err := m.Guard.Transport(egress.Trust{}).RoundTrip(request.WithContext(httptrace.WithClientTrace(request.Context(), trace))) //nolint:bodyclose // ReadBody closes it.
	if connected.Load() && writes(request.Method) {
		in.acted, in.unanswered = true, in.unanswered || err != nil
	}
	var body []byte
	if err == nil {
		body, err = egress.ReadBody(answer, maxBodyBytes)
	}
	switch {
	case errors.Is(err, egress.ErrTooLarge):
		return response{}, fmt.Errorf("the server answered %d with a body over the limit of %d MiB", answer.StatusCode, maxBodyBytes>>20)
	case errors.Is(err, context.DeadlineExceeded):
		return response{}, fmt.Errorf("the request to %s timed out", request.URL.Host)
	case err != nil:
		return response{}, err
	}
	headers := map[string]string{}
	for name, values := range answer.Header {
		headers[strings.ToLower(in.secrets.Redact(name))] = in.secrets.Redact(strings.Join(values, ", "))
	}
	headersJSON, err := json.Marshal(headers)
	redact := func(s string) string { return in.secrets.Redact(s) }
	if json.Valid(body) {
		redact = in.secrets.RedactJSON
	}
	return response{answer.StatusCode, string(headersJSON), redact(string(body))}, err
}
