package login

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/auth/extauth"
)

// A service gets its tokens with the client's own credentials, and keeps them in memory.
type service struct {
	turn
	flow    *extauth.ClientCredentialsHandler
	address string
	scopes  []string
	// last is the latest token, which may outlast a failure to get the next.
	last string
}

func (s *service) Token(ctx context.Context) (string, error) {
	if err := s.take(ctx); err != nil {
		return "", err
	}
	defer s.release()
	token, err := s.current(ctx)
	if err != nil && s.last != "" {
		return s.last, nil
	}
	return token, err
}

func (s *service) current(ctx context.Context) (string, error) {
	source, err := s.flow.TokenSource(ctx)
	if err != nil || source == nil {
		return "", err
	}
	token, err := source.Token()
	if err != nil {
		return "", fmt.Errorf("it gave no token: %w", err)
	}
	s.last = token.AccessToken
	s.remember(s.last)
	return token.AccessToken, nil
}

func (s *service) Refused(ctx context.Context, token string, response *http.Response) (bool, error) {
	if _, missed := missedScopes(response); response.StatusCode == http.StatusForbidden && !missed {
		return false, nil
	}
	if err := s.take(ctx); err != nil {
		return false, err
	}
	defer s.release()
	if now, err := s.current(ctx); err == nil && now != token {
		return true, nil
	}
	challenges := response.Header.Values("WWW-Authenticate")
	if s.scopes != nil {
		// The SDK asks for the scopes of the first challenge that has any.
		challenges = slices.Concat([]string{fmt.Sprintf("Bearer scope=%q", strings.Join(s.scopes, " "))}, challenges)
	}
	if err := authorize(ctx, s.flow, s.address, challenges); err != nil {
		return false, fmt.Errorf("oauth.client_id and oauth.client_secret got no token: %w", err)
	}
	return true, nil
}
