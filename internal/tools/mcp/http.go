package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"sync"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolsidecar/toolsidecar/internal/guard/egress"
)

// dial tries Streamable HTTP and then, unless the config names a type, the older SSE transport.
func dial(ctx context.Context, settings Server, c credentials) (*session, error) {
	endpoint, err := url.Parse(settings.URL)
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "http" && endpoint.Scheme != "https" {
		return nil, errors.New("its url is not an http or https URL")
	}
	s, refused, first := dialOne(ctx, settings, c, endpoint, settings.Type == "sse")
	if first == nil || settings.Type != "" || !refused {
		return s, first
	}
	if s, _, err = dialOne(ctx, settings, c, endpoint, true); err != nil {
		return nil, first
	}
	return s, nil
}

// dialOne opens a session over one transport. refused says that the server answered with a 4xx.
func dialOne(ctx context.Context, settings Server, c credentials, endpoint *url.URL, sse bool) (_ *session, refused bool, _ error) {
	s := newSession()
	s.showTools = true
	pool := http.DefaultTransport.(*http.Transport).Clone()
	pool.MaxIdleConnsPerHost = 64
	t := &httpTransport{session: s, credentials: c, next: pool, origin: endpoint, headers: settings.Headers, cookies: newCookies(), sse: sse}
	web := &http.Client{Transport: t, CheckRedirect: checkRedirect}
	var transport sdk.Transport = &sdk.StreamableClientTransport{Endpoint: settings.URL, HTTPClient: web, MaxEventSize: 2 * maxMessageBytes}
	if sse {
		transport = &sdk.SSEClientTransport{Endpoint: settings.URL, HTTPClient: web, MaxEventSize: 2 * maxMessageBytes}
	}
	// The SSE transport lives as long as the context that it connected with.
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	stop := func() {
		end()
		pool.CloseIdleConnections()
	}
	detach := context.AfterFunc(ctx, end)
	client, err := s.newClient().Connect(life, transport, nil)
	detach()
	if err != nil {
		stop()
		if ctx.Err() != nil {
			return nil, false, errSlowStart
		}
		status, why := t.lastFailure()
		if needed, ok := errors.AsType[loginError](why); ok {
			return nil, false, needed
		}
		return nil, status/100 == 4, fmt.Errorf("no session could be opened: %w", cmp.Or(why, withoutURL(err)))
	}
	var waiter sync.WaitGroup
	waiter.Go(func() {
		s.retire(fmt.Errorf("the connection ended (%w)", withoutURL(cmp.Or(client.Wait(), errors.New("closed")))))
	})
	s.client = client
	s.close = func() {
		_ = client.Close() // It waits for the calls that run, and tells the server if that is still there.
		stop()
		waiter.Wait()
	}
	return s, false, nil
}

const maxRedirects = 10

// checkRedirect keeps a message from going to another origin, or being turned into a GET.
func checkRedirect(next *http.Request, via []*http.Request) error {
	first, to := via[0], next.URL.Scheme+"://"+next.URL.Host+next.URL.EscapedPath()
	switch {
	case len(via) > maxRedirects:
		return fmt.Errorf("it redirects more than %d times", maxRedirects)
	case next.Method != first.Method && next.Response.StatusCode != http.StatusSeeOther,
		next.Method == http.MethodPost && !egress.MayResend(first.URL, next.URL):
		return fmt.Errorf("it redirects to %s; if that is its address, make that its url", to)
	}
	return nil
}

var queries = regexp.MustCompile(`(https?://[^\s?"]+)\?[^\s"]*`)

// withoutURL leaves out the URL that net/http puts in its errors, since its query may hold a token.
// It keeps none of the SDK's errors, some of which have the type of a server's answer.
func withoutURL(err error) error {
	if e, ok := errors.AsType[*url.Error](err); ok {
		return e.Err
	}
	return errors.New(queries.ReplaceAllString(err.Error(), "$1"))
}
