package remote

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/guard/egress"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const (
	maxRedirects = 10
	// maxBodyBytes bounds a response, after decompression.
	maxBodyBytes = 10 << 20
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
	x := &exchange{plan: p, start: t.Now()}
	if p.oauth != nil {
		if e := t.addToken(ctx, p); e != nil {
			return t.report(call, x).output(e)
		}
	}
	t.send(ctx, x)
	r := t.report(call, x)
	t.Log.DebugContext(ctx, "http request", "execution_id", call.ExecutionID, "method", p.method,
		"url", withoutQuery(p.url), "status", r.StatusCode, "duration", x.elapsed)
	switch {
	case x.err == nil:
		if p.oauth != nil && r.StatusCode == http.StatusUnauthorized {
			t.tokens.forget(p)
		}
		return r.output(x.judge(call, r))
	case !errors.Is(ctx.Err(), context.Canceled):
		return r.output(x.transportFailure(ctx, call))
	case x.connected.Load() || x.redirects > 0:
		return tool.Output{}, ctx.Err()
	}
	return tool.Output{}, cancelledUnsent()
}

func (t *trigger) send(ctx context.Context, x *exchange) {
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
	client := http.Client{Transport: t.Guard.Transport(x.trust), CheckRedirect: func(next *http.Request, _ []*http.Request) error {
		return t.redirect(x, next)
	}}
	x.response, x.err = client.Do(request) //nolint:bodyclose // ReadBody closes it.
	if x.err == nil {
		x.received, x.err = egress.ReadBody(x.response, maxBodyBytes)
	}
}

// harmlessHeaders are all that follow a redirect to another origin. Any other may be a credential.
var harmlessHeaders = []string{"Accept", "Accept-Language", "Content-Type", "Idempotency-Key", "Range", "User-Agent"}

func (t *trigger) redirect(x *exchange, next *http.Request) error {
	if x.Validation.ExpectedStatus.has(next.Response.StatusCode) {
		return http.ErrUseLastResponse
	}
	if !x.accepted && next.Method != x.method {
		x.accepted, x.seeOther = true, next.Response.StatusCode == http.StatusSeeOther
	}
	switch x.redirects++; {
	case x.redirects > maxRedirects:
		return fmt.Errorf("%w: the limit is %d in a row", errRedirect, maxRedirects)
	case next.URL.Scheme != "http" && next.URL.Scheme != "https":
		return fmt.Errorf("%w: it leads to neither http nor https", errRedirect)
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
