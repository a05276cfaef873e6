package remote

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/oauth2"

	"github.com/toolsidecar/toolsidecar/internal/guard/egress"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

const (
	// maxTokens bounds the cache, since a model can name clients.
	maxTokens = 256
	// defaultLifetime is given to a token that comes with none.
	defaultLifetime = time.Hour
	// expiryMargin keeps a token from expiring on its way.
	expiryMargin = 10 * time.Second
)

// tokens caches OAuth access tokens, in memory only.
type tokens = lru.Cache[[sha256.Size]byte, *token]

type token struct {
	// turn is held while the fields are used, so that calls which race make one token request.
	turn  chan struct{}
	value string
	// renewAt is shortly before expires.
	renewAt, expires time.Time
}

// tokenKey holds the secret, so that knowing a client's id fetches nobody's token, and the trust, so that
// a token which took a grant serves no call without one.
func (p *plan) tokenKey() [sha256.Size]byte {
	c := p.oauth
	return sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q %t %t %s",
		c.TokenURL, c.ClientID, c.ClientSecret, c.Scopes, p.trust.Internal, p.trust.SkipVerify, p.bind()))
}

// addToken gives the plan its bearer token, from the cache or from token_url.
func (c *Client) addToken(ctx context.Context, p *plan) *tool.Error {
	cached := &token{turn: make(chan struct{}, 1)}
	if first, ok, _ := c.tokens.PeekOrAdd(p.tokenKey(), cached); ok {
		cached = first
		c.tokens.Get(p.tokenKey())
	}
	select {
	case cached.turn <- struct{}{}:
		defer func() { <-cached.turn }()
	case <-ctx.Done():
		return tokenFailure(ctx, p, ctx.Err())
	}
	if !c.Now().Before(cached.renewAt) {
		// A token that is still good outlasts a failed renewal.
		if err := c.renew(ctx, p, cached); err != nil && !c.Now().Before(cached.expires) {
			return tokenFailure(ctx, p, err)
		}
	}
	p.secrets.Add(cached.value)
	if p.setHeader("Authorization", "Bearer "+cached.value) != nil {
		return authFailed("token_url gave a token that cannot stand in a header.")
	}
	return nil
}

func (c *Client) renew(ctx context.Context, p *plan, cached *token) error {
	client := &http.Client{Transport: c.Guard.Transport(p.trust), CheckRedirect: func(next *http.Request, via []*http.Request) error {
		if origin(next.URL) != origin(via[0].URL) || len(via) > maxRedirects {
			return http.ErrUseLastResponse // The body may hold the secret.
		}
		return nil
	}}
	fresh, err := p.oauth.Token(context.WithValue(ctx, oauth2.HTTPClient, client))
	if err != nil {
		return err
	}
	lifetime := defaultLifetime
	if !fresh.Expiry.IsZero() {
		lifetime = time.Until(fresh.Expiry)
	}
	cached.value, cached.expires = fresh.AccessToken, c.Now().Add(lifetime)
	cached.renewAt = cached.expires.Add(-min(expiryMargin, lifetime/10))
	return nil
}

func tokenFailure(ctx context.Context, p *plan, err error) *tool.Error {
	if blocked, ok := errors.AsType[*egress.BlockedError](err); ok {
		e := refusedByGuard(blocked)
		e.Delivery = tool.Unsent
		return e
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return cancelledUnsent()
	}
	why := egress.Cause(err).Error()
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		why = fmt.Sprintf("it answered %d: %s", refusal.Response.StatusCode, refusal.Body)
	}
	return authFailed("token_url gave no token, so the request was not sent: %s", text.Clip(p.secrets.Redact(why), 500))
}
