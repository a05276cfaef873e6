package mcp

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync"
	"time"

	jsonv2 "github.com/go-json-experiment/json"

	"github.com/toolsidecar/toolsidecar/internal/parse/retryafter"
	"github.com/toolsidecar/toolsidecar/internal/tools/mcp/login"
)

const sessionHeader = "Mcp-Session-Id"

var errExpired = errors.New("it has forgotten the session")

// turnedAwayError is a request that the server refused before it looked at it.
type turnedAwayError struct {
	status     int
	retryAfter time.Duration
	challenges []string
}

func turnedAway(response *http.Response) turnedAwayError {
	wait, _ := retryafter.Read(response.Header, time.Now())
	return turnedAwayError{response.StatusCode, wait, response.Header.Values("WWW-Authenticate")}
}

// credentials are a server's OAuth tokens, if it has any.
type credentials struct {
	tokens login.Tokens
	// loginCommand is empty where no person logs in.
	loginCommand string
}

func (t turnedAwayError) Error() string {
	return fmt.Sprintf("it answered with HTTP %d %s", t.status, http.StatusText(t.status))
}

// httpTransport stands between the SDK and the network. It adds the configured headers, notes what became of a
// request, bounds each message, and passes it through the router.
type httpTransport struct {
	*session
	credentials
	next    http.RoundTripper
	origin  *url.URL
	headers map[string]string
	cookies cookies
	// sse says that the transport is the older one, whose session ends with its GET stream.
	sse bool

	failureMu sync.Mutex
	status    int
	refusal   error
}

func (t *httpTransport) noteFailure(status int, why error) {
	t.failureMu.Lock()
	defer t.failureMu.Unlock()
	t.status, t.refusal = status, cmp.Or(t.refusal, why)
}

// lastFailure gives the status of the last request that was not taken, and the first refusal that the transport
// understood: the SDK follows that with an older handshake, whose failure says less.
func (t *httpTransport) lastFailure() (status int, why error) {
	t.failureMu.Lock()
	defer t.failureMu.Unlock()
	return t.status, t.refusal
}

func (t *httpTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	sent := messageOf(r)
	if sent.Method == "" && len(sent.ID) > 0 {
		defer t.open.Add(-1)
	}
	w := t.outgoing(r.Context(), string(sent.ID), sent.Method)
	response, err := t.send(r, w)
	if needed, ok := errors.AsType[loginError](err); ok {
		t.noteFailure(http.StatusUnauthorized, needed)
		w.note(func(e *exchange) { e.turnedAway = needed })
		return nil, err
	}
	if err != nil {
		if w != nil && !w.last().sent && r.Context().Err() == nil && r.Header.Get(sessionHeader) == "" {
			t.retire(err) // With no session to forget, a server that comes back could not show that it is new.
		}
		return nil, err
	}
	body := newBody(response, t.router, watcherOf(r.Context()))
	if response.StatusCode >= http.StatusBadRequest {
		why := t.whyTurnedAway(r, response, body, sent)
		t.noteFailure(response.StatusCode, why)
		if why != nil && w != nil {
			// Given the response, the SDK would end the session, and with it the calls that still run.
			response.Body.Close()
			w.note(func(e *exchange) { e.turnedAway = why })
			return nil, why
		}
	}
	response.Body, response.ContentLength = body, -1
	if r.Method == http.MethodGet && !t.sse && watcherOf(r.Context()) == nil && isStream(response) {
		response.Body = &standingStream{httpTransport: t, request: r, body: body}
	}
	return response, nil
}

// messageOf reads the id and the method of the message that a request carries.
func messageOf(r *http.Request) (m message) {
	if r.GetBody != nil {
		if body, err := r.GetBody(); err == nil {
			_ = jsonv2.UnmarshalRead(body, &m, lenient) // The SDK wrote it.
		}
	}
	return m
}

// send adds the credentials and cookies, which go to no other origin than the configured one.
func (t *httpTransport) send(r *http.Request, w *watcher) (response *http.Response, err error) {
	if r.URL.Scheme != t.origin.Scheme || r.URL.Host != t.origin.Host {
		return t.transmit(r, w)
	}
	r = r.Clone(r.Context())
	for name, value := range t.headers {
		r.Header.Set(name, value)
	}
	t.cookies.addTo(r)
	if t.tokens != nil {
		response, err = t.sendWithToken(r, w)
	} else {
		response, err = t.transmit(r, w)
	}
	if err == nil {
		t.cookies.keep(r, response)
	}
	return response, err
}

func (t *httpTransport) transmit(r *http.Request, w *watcher) (*http.Response, error) {
	// From the moment that there is a connection, the request may reach the server.
	return t.next.RoundTrip(r.Clone(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) { w.note(func(e *exchange) { e.sent = true }) },
	})))
}

// whyTurnedAway is nil unless the response proves that the request did not run.
func (t *httpTransport) whyTurnedAway(r *http.Request, response *http.Response, body *routedBody, sent message) error {
	status := response.StatusCode
	inSession := r.Method == http.MethodPost && r.Header.Get(sessionHeader) != ""
	switch {
	case status == http.StatusTooManyRequests:
		return turnedAway(response)
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		why := turnedAway(response)
		if inSession {
			t.retire(why) // The session may be what it refuses.
		}
		return why
	case !inSession:
	// The protocol says 404. Python's older SDKs, and servers made from the TypeScript SDK's examples, say 400.
	case status == http.StatusNotFound, status == http.StatusBadRequest && body.refusesSession(sent.ID):
		t.retire(errExpired)
		return unsentError{errExpired}
	}
	return nil
}
