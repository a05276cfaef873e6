package login

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/auth/extauth"
)

// ErrNeeded says that only a new login gives a token that the server takes.
var ErrNeeded = errors.New("it needs a login")

// Tokens is where the requests to one server get their bearer token. It is safe for concurrent use.
type Tokens interface {
	// Token is empty if there is none yet.
	Token(ctx context.Context) (string, error)
	// Refused is told of a 401 or a 403, and says whether there is now another token to try.
	Refused(ctx context.Context, token string, response *http.Response) (again bool, err error)
}

// Secrets is where tokens are noted, so that they are redacted.
type Secrets interface {
	Add(values ...string)
	Forget(values ...string)
}

// maxRemembered is how many of one server's latest tokens stay redacted.
const maxRemembered = 16

// A turn lets one caller at a time work on a server's tokens.
type turn struct {
	held       chan struct{}
	secrets    Secrets
	remembered []string
}

func (t *turn) take(ctx context.Context) error {
	select {
	case t.held <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t *turn) release() { <-t.held }

// remember redacts values before they are used.
func (t *turn) remember(values ...string) {
	for _, value := range values {
		if at := slices.Index(t.remembered, value); at >= 0 {
			t.remembered = slices.Delete(t.remembered, at, at+1)
		} else {
			t.secrets.Add(value)
		}
		t.remembered = append(t.remembered, value)
	}
	if old := len(t.remembered) - maxRemembered; old > 0 {
		t.secrets.Forget(t.remembered[:old]...)
		t.remembered = t.remembered[old:]
	}
}

// New makes the tokens of the server at the address.
func New(s Settings, address string, file File, secrets Secrets) (Tokens, error) {
	secrets.Add(s.ClientSecret)
	t := turn{held: make(chan struct{}, 1), secrets: secrets}
	if !s.IsService() {
		return &refresher{turn: t, file: file}, nil
	}
	flow, err := extauth.NewClientCredentialsHandler(&extauth.ClientCredentialsHandlerConfig{Credentials: s.client(), HTTPClient: web})
	return &service{turn: t, flow: flow, address: address, scopes: s.Scopes}, err
}
