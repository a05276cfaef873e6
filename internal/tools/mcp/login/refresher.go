package login

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/oauthex"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
)

// A refresher serves the token of a person's login, and is the only one to refresh it.
type refresher struct {
	turn
	file File
	// unsaved is a refreshed login that the disk has not taken yet, and spent the refresh token that it cost.
	unsaved *record
	spent   string
	// failed is when an early refresh last did.
	failed time.Time
}

// earlyPause is the time between two tries to refresh a token that the server still takes.
const earlyPause = 5 * time.Second

// errNotRefreshed marks a failure that leaves the login as it was.
var errNotRefreshed = errors.New("its token cannot be refreshed just now")

// Token gives the token in hand if a refresh fails, since only the server knows whether that is still good.
func (k *refresher) Token(ctx context.Context) (string, error) {
	token, err := k.renewed(ctx, func(r record) bool {
		return !r.RenewAt.IsZero() && !time.Now().Before(r.RenewAt) && time.Since(k.failed) > earlyPause
	})
	if errors.Is(err, errNotRefreshed) {
		return token, nil
	}
	return token, err
}

func (k *refresher) Refused(ctx context.Context, token string, response *http.Response) (bool, error) {
	if response.StatusCode == http.StatusForbidden {
		return false, k.want(response)
	}
	next, err := k.renewed(ctx, func(r record) bool { return r.AccessToken == token })
	if err == nil && (next == "" || next == token) {
		err = ErrNeeded
	}
	return err == nil, err
}

// want notes the scopes that the server misses, for the next login.
func (k *refresher) want(response *http.Response) error {
	scopes, missed := missedScopes(response)
	if !missed {
		return nil
	}
	err := k.file.locked(func() error {
		r, err := k.file.read()
		if err != nil {
			return err
		}
		r.Wanted = scopes
		return k.file.write(r)
	})
	return cmp.Or(err, fmt.Errorf("%w with the scope %q", ErrNeeded, strings.Join(scopes, " ")))
}

func missedScopes(response *http.Response) (scopes []string, missed bool) {
	challenges, _ := oauthex.ParseWWWAuthenticate(response.Header.Values("WWW-Authenticate")) // One that cannot be read names none.
	for _, c := range challenges {
		if c.Params["error"] == "insufficient_scope" {
			return strings.Fields(c.Params["scope"]), true
		}
	}
	return nil, false
}

// renewed returns the access token, after a refresh if the login is stale.
func (k *refresher) renewed(ctx context.Context, stale func(record) bool) (string, error) {
	if err := k.take(ctx); err != nil {
		return "", err
	}
	defer k.release()
	r, err := k.file.read()
	if err == nil && r.RefreshToken != "" && (k.unsaved != nil || stale(r)) {
		err = k.file.locked(func() error {
			if r, err = k.file.read(); err != nil {
				return err
			}
			// A caller that leaves must not take with it a token that the server has rotated.
			return k.refresh(context.WithoutCancel(ctx), &r, stale(r))
		})
	}
	if errors.Is(err, errNotRefreshed) {
		k.failed = time.Now()
	} else if err != nil {
		return "", err
	}
	k.remember(r.AccessToken, r.RefreshToken, r.ClientSecret)
	return r.AccessToken, err
}

func (k *refresher) refresh(ctx context.Context, r *record, stale bool) error {
	switch {
	case k.unsaved != nil && k.spent == r.RefreshToken:
		*r = *k.unsaved
	case stale && r.RefreshToken != "":
		k.spent = r.RefreshToken
		if err := k.exchange(ctx, r); err != nil {
			return err
		}
	default:
		k.unsaved = nil
		return nil
	}
	k.unsaved = r
	if err := k.file.write(*r); err != nil {
		return fmt.Errorf("its new token cannot be saved: %w", err)
	}
	k.unsaved = nil
	return nil
}

// deadToken reports whether a token endpoint's error code says that the refresh token will never work again.
func deadToken(code string) bool {
	return slices.Contains([]string{"invalid_grant", "invalid_token", "expired_token", "token_expired", "token_revoked"}, code) ||
		strings.Contains(code, "refresh_token")
}

// exchange spends the refresh token, in one request. If the server refuses the token itself, the record is left without it.
func (k *refresher) exchange(ctx context.Context, r *record) error {
	k.remember(r.RefreshToken, r.ClientSecret)
	// oauth2.Config's own refresh cannot name the resource, as MCP demands.
	request := clientcredentials.Config{
		ClientID: r.ClientID, ClientSecret: r.ClientSecret, TokenURL: r.TokenURL, AuthStyle: r.authStyle(),
		EndpointParams: url.Values{"grant_type": {"refresh_token"}, "refresh_token": {r.RefreshToken}, "resource": {r.Resource}},
	}
	token, err := request.Token(context.WithValue(ctx, oauth2.HTTPClient, web))
	refusal, refused := errors.AsType[*oauth2.RetrieveError](err)
	switch {
	case err == nil:
		r.take(token)
	case refused && refusal.Response.StatusCode < http.StatusInternalServerError && deadToken(refusal.ErrorCode):
		r.RefreshToken = ""
	case refused && (refusal.ErrorCode == "invalid_client" || refusal.ErrorCode == "unauthorized_client"):
		return fmt.Errorf("%w (%w), and if that lasts %w", errNotRefreshed, err, ErrNeeded)
	default:
		return fmt.Errorf("%w: %w", errNotRefreshed, err)
	}
	return nil
}
