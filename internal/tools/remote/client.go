package remote

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"net/http"
	"net/url"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/toolsidecar/toolsidecar/internal/guard/egress"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// A Client makes the attempts of any tool that is one HTTP request. It is safe for concurrent use.
type Client struct {
	Options
	tokens *tokens
	// notBefore has the times until which servers have asked not to be sent a request again.
	notBefore *lru.Cache[[sha256.Size]byte, time.Time]
}

// NewClient makes a client with no token.
func NewClient(o Options) *Client {
	cache, _ := lru.New[[sha256.Size]byte, *token](maxTokens) // The size is positive.
	notBefore, _ := lru.New[[sha256.Size]byte, time.Time](maxWaiting)
	return &Client{Options: o, tokens: cache, notBefore: notBefore}
}

// A Request goes to an origin that the operator has named, and that may therefore be internal.
// No redirect opens any other internal host.
type Request struct {
	Method string
	URL    *url.URL
	Header http.Header
	Body   []byte
	// Roots, if set, holds PEM certificates that replace the system's.
	Roots []byte
	// OAuth, if set, gets the request its bearer token.
	OAuth *clientcredentials.Config
}

// A Response is redacted. Its Status is 0 if none came.
type Response struct {
	Status int
	Header map[string]string
	// JSON is the body if that is JSON, and Text any other. Binary is set, and Text gives its size, if it is no text.
	JSON   json.RawMessage
	Text   string
	Binary []byte
}

// Send makes one attempt, and judges it as remote_trigger does. A failure may come with a response.
func (c *Client) Send(ctx context.Context, call *tool.Call, request Request) (Response, error) {
	x := &exchange{start: c.Now(), plan: &plan{
		args: &args{}, method: request.Method, url: request.URL, header: request.Header, body: request.Body, oauth: request.OAuth,
		trust: egress.Trust{Internal: true, Roots: request.Roots}, configured: true, secrets: call.Secrets,
		reads: !call.MayWrite(), idempotent: !call.MayWrite() || call.Spec.Idempotent,
	}}
	r, e := c.attempt(ctx, call, x)
	if r == nil {
		return Response{}, e
	}
	response := Response{Status: r.StatusCode, Header: r.Headers, Text: r.content}
	if r.parsed {
		response.JSON, response.Text = json.RawMessage(r.content), ""
	} else if r.binary {
		response.Binary = x.received
	}
	if e != nil {
		return response, e
	}
	return response, nil
}

// Authorize adds the bearer token of a client that the operator has named, if there is one, to the header of a request
// that Send does not make.
func (c *Client) Authorize(ctx context.Context, header http.Header, oauth *clientcredentials.Config, roots []byte, secrets tool.Secrets) error {
	if oauth == nil {
		return nil
	}
	if e := c.addToken(ctx, &plan{header: header, oauth: oauth, trust: egress.Trust{Internal: true, Roots: roots}, secrets: secrets}); e != nil {
		return e
	}
	return nil
}

// ForgetTokens makes the next requests get new ones.
func (c *Client) ForgetTokens() { c.tokens.Purge() }
