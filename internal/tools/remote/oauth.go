package remote

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"golang.org/x/oauth2"

	"github.com/toolsidecar/toolsidecar/internal/guard/egress"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

const (
	// maxTokens bounds the cache, since a model can name clients. Past it, all are forgotten.
	maxTokens = 256
	// defaultLifetime is given to a token that comes with none.
	defaultLifetime = time.Hour
	// expiryMargin keeps a token from expiring on its way.
	expiryMargin = 10 * time.Second
)

// tokens caches OAuth access tokens, in memory only.
type tokens struct {
	mu  sync.Mutex
	all map[[sha256.Size]byte]*token
}

type token struct {
	// turn is held while the fields are used, so that calls which race make one token request.
	turn    chan struct{}
	value   string
	expires time.Time
}

// tokenKey holds the secret, so that knowing a client's id fetches nobody's token, and the trust, so that
// a token which took a grant serves no call without one.
func (p *plan) tokenKey() [sha256.Size]byte {
	c := p.oauth
	return sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q %t %t %s",
		c.TokenURL, c.ClientID, c.ClientSecret, c.Scopes, p.trust.Internal, p.trust.SkipVerify, p.bind()))
}

func (ts *tokens) of(p *plan) *token {
	key := p.tokenKey()
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.all[key] == nil {
		if ts.all == nil || len(ts.all) >= maxTokens {
			ts.all = map[[sha256.Size]byte]*token{}
		}
		ts.all[key] = &token{turn: make(chan struct{}, 1)}
	}
	return ts.all[key]
}

func (ts *tokens) forget(p *plan) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	delete(ts.all, p.tokenKey())
}

// addToken gives the plan its bearer token, from the cache or from token_url.
func (t *trigger) addToken(ctx context.Context, p *plan) *tool.Error {
	cached := t.tokens.of(p)
	select {
	case cached.turn <- struct{}{}:
		defer func() { <-cached.turn }()
	case <-ctx.Done():
		return t.tokenFailure(ctx, p, ctx.Err())
	}
	if !t.Now().Before(cached.expires) {
		client := &http.Client{Transport: t.Guard.Transport(p.trust), CheckRedirect: func(next *http.Request, via []*http.Request) error {
			if origin(next.URL) != origin(via[0].URL) || len(via) > maxRedirects {
				return http.ErrUseLastResponse // The body may hold the secret.
			}
			return nil
		}}
		fresh, err := p.oauth.Token(context.WithValue(ctx, oauth2.HTTPClient, client))
		if err != nil {
			return t.tokenFailure(ctx, p, err)
		}
		lifetime := defaultLifetime
		if !fresh.Expiry.IsZero() {
			lifetime = time.Until(fresh.Expiry)
		}
		cached.value, cached.expires = fresh.AccessToken, t.Now().Add(lifetime-min(expiryMargin, lifetime/10))
	}
	p.secrets.Add(cached.value)
	if p.setHeader("Authorization", "Bearer "+cached.value) != nil {
		return authFailed("token_url gave a token that cannot stand in a header.")
	}
	return nil
}

func (t *trigger) tokenFailure(ctx context.Context, p *plan, err error) *tool.Error {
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
