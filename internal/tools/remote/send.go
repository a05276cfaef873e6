package remote

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/guard/egress"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

const (
	maxRedirects = 10
	// maxBodyBytes bounds a response, after decompression.
	maxBodyBytes = 10 << 20
	// maxWaiting bounds the requests whose Retry-After is remembered, and maxWait for how long.
	maxWaiting = 1024
	maxWait    = time.Hour
)

var errRedirect = errors.New("a redirect was not followed")

// An exchange is one attempt: the request, its redirects, and what came of them.
type exchange struct {
	*plan
	start   time.Time
	elapsed time.Duration
	// connected says that the latest request was given a connection, and so may have been sent.
	connected atomic.Bool
	redirects int
	// accepted says that a redirect turned the request into a GET, so the server has dealt with it.
	accepted bool
	// seeOther says that it did so with 303, which is how a server says that it has acted.
	seeOther bool
	// turned words that redirect.
	turned string
	// left says that a redirect has led to another origin.
	left bool

	// response is nil if none came. err may be set with it, if its body could not be had.
	response *http.Response
	received []byte
	err      error
}

// Run makes one attempt.
func (t *trigger) Run(ctx context.Context, call *tool.Call) (tool.Output, error) {
	var a args
	if err := call.Decode(&a); err != nil {
		return tool.Output{}, err
	}
	p, err := t.plan(call, &a)
	if err == nil && (p.leaves() != call.Traits.LeavesGuard || p.bind() != call.Traits.Bind) {
		err = invalidConfig("The CA bundle or the sidecar's config changed after the call was allowed. Send it again.")
	}
	if err != nil {
		e := tool.AsError(err)
		e.Delivery = tool.Unsent
		return tool.Output{}, e
	}
	if p.trust.SkipVerify {
		t.Log.WarnContext(ctx, "TLS certificate checks are off for this request (verify_ssl: false)", "execution_id", call.ExecutionID, "url", withoutQuery(p.url))
	}
	r, e := t.attempt(ctx, call, &exchange{plan: p, start: t.Now()})
	if r == nil {
		return tool.Output{}, e
	}
	return r.output(e)
}

// attempt gives no report for a call that was cancelled, and no error for a success.
func (c *Client) attempt(ctx context.Context, call *tool.Call, x *exchange) (*report, *tool.Error) {
	// The chain makes a call's own attempts wait, but a model may send the request again as a new call.
	request := x.identity(call)
	if until, ok := c.notBefore.Get(request); ok && call.Attempt == 1 && until.After(x.start) {
		wait := until.Sub(x.start)
		e := tool.Errorf(tool.RateLimit, tool.CodeRateLimited, "the server has asked for a wait, of which %v is left.", text.WholeSeconds(wait))
		e.Delivery, e.ByService = tool.Unsent, true // The server is up, so its circuit stays closed.
		return x.report(call), e.TryLater(wait)
	}
	if x.oauth != nil {
		if e := c.addToken(ctx, x.plan); e != nil {
			return x.report(call), e
		}
	}
	c.send(ctx, x)
	r := x.report(call)
	c.Log.DebugContext(ctx, "http request", "execution_id", call.ExecutionID, "method", x.method,
		"url", withoutQuery(x.url), "status", r.StatusCode, "duration", x.elapsed)
	switch {
	case x.err == nil:
		if x.oauth != nil && r.StatusCode == http.StatusUnauthorized {
			c.tokens.Remove(x.tokenKey())
		}
		e := x.judge(call, r)
		if e != nil && e.RetryAfter > 0 && (r.StatusCode == http.StatusTooManyRequests || r.StatusCode == http.StatusServiceUnavailable) {
			c.notBefore.Add(request, x.start.Add(min(e.RetryAfter, maxWait)))
		}
		return r, e
	case !errors.Is(ctx.Err(), context.Canceled):
		return r, x.transportFailure(ctx, call)
	case x.connected.Load() || x.redirects > 0:
		return nil, tool.Errorf(tool.Cancelled, tool.CodeCancelled, "it was cancelled after its request was sent.")
	}
	return nil, cancelledUnsent()
}

// identity is the same for the same request of the same user.
func (x *exchange) identity(call *tool.Call) [sha256.Size]byte {
	return sha256.Sum256(fmt.Appendf(nil, "%q %s %q %q %x", call.Session.Principal, x.method, x.url, x.header.Get("Authorization"), sha256.Sum256(x.body)))
}

// roundTripper is a function as an http.RoundTripper.
type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (c *Client) send(ctx context.Context, x *exchange) {
	defer func(start time.Time) { x.elapsed = time.Since(start) }(time.Now())
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { x.connected.Store(false) },
		GotConn: func(httptrace.GotConnInfo) { x.connected.Store(true) },
	})
	request, err := http.NewRequestWithContext(ctx, x.method, x.url.String(), bytes.NewReader(x.body))
	if err != nil {
		x.err = err
		return
	}
	request.Header = x.header
	if isRead(x.method) && !x.idempotent {
		// net/http sends a GET again when its connection breaks, unless it cannot read the body again.
		request.Body, request.GetBody = io.NopCloser(bytes.NewReader(x.body)), nil
	}
	transport := roundTripper(func(r *http.Request) (*http.Response, error) {
		if x.configured && x.left {
			return c.Guard.Transport(egress.Trust{}).RoundTrip(r)
		}
		return c.Guard.Transport(x.trust).RoundTrip(r)
	})
	client := http.Client{Transport: transport, CheckRedirect: func(next *http.Request, _ []*http.Request) error { return x.redirect(next) }}
	x.response, x.err = client.Do(request) //nolint:bodyclose // ReadBody closes it.
	if x.err == nil {
		x.received, x.err = egress.ReadBody(x.response, maxBodyBytes)
	}
}

// harmlessHeaders are all that follow a redirect to another origin. Any other may be a credential.
var harmlessHeaders = []string{"Accept", "Accept-Language", "Content-Type", "Idempotency-Key", "Range", "User-Agent"}

func (x *exchange) redirect(next *http.Request) error {
	if x.Validation.ExpectedStatus.has(next.Response.StatusCode) {
		return http.ErrUseLastResponse
	}
	if !x.accepted && next.Method != x.method {
		x.accepted, x.seeOther = true, next.Response.StatusCode == http.StatusSeeOther
		x.turned = fmt.Sprintf("the server answered the %s with %d and a redirect to %s", x.method, next.Response.StatusCode, withoutQuery(next.URL))
	}
	switch x.redirects++; {
	case x.redirects > maxRedirects:
		return fmt.Errorf("%w: the limit is %d in a row", errRedirect, maxRedirects)
	case next.URL.Scheme != "http" && next.URL.Scheme != "https":
		return fmt.Errorf("%w: it leads to neither http nor https", errRedirect)
	case next.Method == x.method && (len(x.body) > 0 && next.Body != nil || !x.reads) && !egress.MayResend(x.url, next.URL):
		return fmt.Errorf("%w: it would take the %s to another origin. If %s is where it should go, send it there", errRedirect, x.method, withoutQuery(next.URL))
	}
	x.connected.Store(false)
	if x.left = x.left || origin(next.URL) != origin(x.url); !x.left {
		return nil
	}
	for name := range next.Header {
		if !slices.Contains(harmlessHeaders, name) || strings.EqualFold(name, x.Auth.Key) {
			delete(next.Header, name)
		}
	}
	// Many redirects keep the query, and with it an API key.
	pairs := strings.Split(next.URL.RawQuery, "&")
	next.URL.RawQuery = strings.Join(slices.DeleteFunc(pairs, func(pair string) bool {
		name, value, _ := strings.Cut(pair, "=")
		return x.Auth.In == "query" && name == url.QueryEscape(x.Auth.Key) || x.secrets.Redact(value) != value
	}), "&")
	return nil
}
