package llm

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/parse/retryafter"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

const (
	maxAttempts   = 5
	firstDelay    = 500 * time.Millisecond
	maxRetryAfter = 5 * time.Minute
	maxReplyBytes = 16 << 20
)

// A redirect would take the key to a server that the operator did not name.
var client = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

// post sends a request until the answer holds a reply, or a failure is not worth another try.
func post[A interface{ holdsReply() bool }](ctx context.Context, c *Client, r Request, address string, header http.Header, body object) (*A, error) {
	maps.Copy(body, c.Request)
	payload := marshal(body)
	for attempt := 1; ; attempt++ {
		var answer A
		failure := send(ctx, address, header, payload, func(data []byte) bool { return json.Unmarshal(data, &answer) == nil && answer.holdsReply() })
		switch {
		case failure == nil:
			return &answer, nil
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case !failure.Retryable || attempt == maxAttempts || failure.RetryAfter > maxRetryAfter:
			return nil, failure
		}
		delay := cmp.Or(failure.RetryAfter, time.Duration(float64(firstDelay<<(attempt-1))*(1-rand.Float64()/4)))
		if r.Retrying != nil {
			r.Retrying(fmt.Sprintf("%s; trying again in %v", failure.Message, delay.Round(time.Millisecond)))
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func send(ctx context.Context, address string, header http.Header, payload []byte, read func([]byte) bool) *tool.Error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(payload))
	if err != nil {
		return tool.Answerf(tool.ExecutionError, tool.CodeModelError, "builder.base_url cannot be used")
	}
	request.Header = header.Clone()
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "toolsidecar/"+tool.Version)
	var data []byte
	response, err := client.Do(request)
	if err == nil {
		defer response.Body.Close()
		data, err = io.ReadAll(io.LimitReader(response.Body, maxReplyBytes+1))
	}
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		err = urlErr.Err // The URL may hold a key.
	}
	var failure *tool.Error
	switch {
	case err != nil:
		failure = tool.Answerf(tool.Network, tool.CodeModelUnreachable, "no answer came from the model's server at %s (builder.base_url): %v", request.URL.Host, err)
		failure.Retryable = true
		return failure
	case len(data) > maxReplyBytes:
		return tool.Answerf(tool.ExecutionError, tool.CodeModelError, "the model's answer has more than %d MiB", maxReplyBytes>>20)
	case response.StatusCode != http.StatusOK:
		failure = statusError(response.StatusCode, data)
	case !read(data):
		failure = tool.Answerf(tool.Unavailable, tool.CodeModelError, "the server's answer holds no reply; check builder.provider and builder.base_url: %s", explanation(data))
		failure.Retryable = json.Valid(data) // Gateways report a failure upstream so.
	default:
		return nil
	}
	if retry, err := strconv.ParseBool(response.Header.Get("X-Should-Retry")); err == nil {
		failure.Retryable = retry
	}
	if wait, said := retryafter.Read(response.Header, time.Now()); said {
		failure.RetryAfter = max(wait, time.Millisecond) // Zero would mean the usual backoff.
	}
	return failure
}

func statusError(status int, body []byte) *tool.Error {
	e := tool.Answerf(tool.ExecutionError, tool.CodeModelError, "the model's server answered %d: %s", status, explanation(body))
	switch {
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		e.Category, e.Message = tool.Authentication, e.Message+" (check builder.api_key_env)"
	case status == http.StatusNotFound || status/100 == 3:
		e.Message += " (check builder.model and builder.base_url)"
	case status == http.StatusBadRequest && (strings.Contains(e.Message, "reasoning_effort") || strings.Contains(e.Message, "/responses")):
		e.Message += " (set builder.provider to openai-responses, or give a reasoning setting in builder.request)"
	case status == http.StatusTooManyRequests:
		e.Category, e.Code, e.Retryable = tool.RateLimit, tool.CodeModelRateLimited, !bytes.Contains(body, []byte("insufficient_quota"))
	case status == http.StatusRequestTimeout || status == http.StatusConflict || status >= 500:
		e.Category, e.Retryable = tool.Unavailable, true
	}
	return e
}

func explanation(body []byte) string {
	var answer struct{ Error struct{ Message string } }
	_ = json.Unmarshal(body, &answer) // Otherwise the body speaks for itself.
	return text.Clip(text.Valid(strings.TrimSpace(cmp.Or(answer.Error.Message, string(body)))), 500)
}

// endpoint adds a path to the base URL, unless the operator wrote it there already.
func (c *Client) endpoint(path string, also ...string) string {
	u, _ := url.Parse(cmp.Or(c.BaseURL, c.provider().baseURL)) // Check has passed it.
	u.Path = strings.TrimSuffix(u.Path, "/")
	for _, suffix := range append([]string{path}, also...) {
		u.Path = strings.TrimSuffix(u.Path, suffix)
	}
	u.Path += path
	return u.String()
}
