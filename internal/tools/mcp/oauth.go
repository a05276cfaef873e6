package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/tools/mcp/login"
)

// loginPoll is how often a server that lacks a login looks for one.
const loginPoll = 200 * time.Millisecond

// usesOAuth reports whether the server gets a token from a login, should it ask for one.
func (s Server) usesOAuth() bool {
	for name := range s.Headers {
		if strings.EqualFold(name, "Authorization") {
			return false
		}
	}
	return s.URL != "" && s.sessionCredentials() == nil && (s.OAuth.Enabled == nil || *s.OAuth.Enabled)
}

// loginError is a refusal that a login mends.
type loginError struct {
	why     error
	command string
}

func (e loginError) Error() string {
	return fmt.Sprintf("%v; the operator can run: %s", e.why, e.command)
}

// prepareOAuth gives the upstream its tokens, once.
func (u *upstream) prepareOAuth(settings Server) (err error) {
	if u.tokens == nil && u.settings.usesOAuth() {
		u.login = login.FileOf(u.LoginDir, u.source.ID, settings.URL)
		u.tokens, err = login.New(settings.OAuth, settings.URL, u.login, u.Secrets)
	}
	return err
}

// rest waits before the next start. A login that is newer than the last start ends the wait.
func (u *upstream) rest(ctx context.Context, backoff time.Duration) bool {
	if u.login == "" {
		return sleep(ctx, backoff)
	}
	for end := time.Now().Add(backoff); time.Now().Before(end); {
		if !sleep(ctx, min(loginPoll, time.Until(end))) {
			return false
		}
		if !u.login.Version().Equal(u.loginTried) {
			break
		}
	}
	return true
}

// sendWithToken sends a request with the bearer token. One that is refused for it has not run, and
// is sent once more if there is then a new token.
func (t *httpTransport) sendWithToken(r *http.Request, w *watcher) (*http.Response, error) {
	for last := false; ; last = true {
		token, err := t.tokens.Token(r.Context())
		if err != nil {
			return nil, err
		}
		if token != "" {
			r.Header.Set("Authorization", "Bearer "+token)
		}
		response, err := t.transmit(r, w)
		if err != nil || response.StatusCode != http.StatusUnauthorized && response.StatusCode != http.StatusForbidden {
			return response, err
		}
		w.note(func(e *exchange) { e.sent = false })
		again := false
		if !last || response.StatusCode == http.StatusForbidden {
			again, err = t.tokens.Refused(r.Context(), token, response)
		} else if t.loginCommand != "" {
			err = login.ErrNeeded
		}
		if err == nil && (last || !again) {
			return response, nil
		}
		response.Body.Close()
		if errors.Is(err, login.ErrNeeded) {
			return nil, t.needLogin(err, response)
		}
		if err == nil && r.GetBody != nil {
			r = r.Clone(r.Context())
			r.Body, err = r.GetBody()
		}
		if err != nil {
			return nil, err
		}
	}
}

// needLogin takes the server down, unless only this request needs more than the login gives.
func (t *httpTransport) needLogin(why error, response *http.Response) error {
	err := loginError{fmt.Errorf("%w (%w)", why, turnedAway(response)), t.loginCommand}
	if response.StatusCode == http.StatusUnauthorized {
		t.retire(err)
	}
	return err
}

// loginOf finds where a server's login is kept.
func loginOf(servers Servers, name, workspace, dir string) (Server, login.File, error) {
	s, ok := servers[name]
	switch {
	case !ok:
		return s, "", fmt.Errorf("the config has no server %q; it has %q", name, slices.Sorted(maps.Keys(servers)))
	case s.fault != nil:
		return s, "", s.fault
	case !s.usesOAuth():
		return s, "", fmt.Errorf("%s has no login: that needs a url, and no credential under headers", name)
	case s.OAuth.IsService():
		return s, "", fmt.Errorf("%s needs no login: the sidecar gets its tokens with client_id and client_secret", name)
	}
	s, err := s.expand(workspace, nil, func(...string) {})
	return s, login.FileOf(dir, name, s.URL), err
}

// Login lets a person log in to a server, and keeps the tokens in dir, where a running sidecar finds them.
func Login(ctx context.Context, servers Servers, name, workspace, dir string, person login.Person) error {
	settings, file, err := loginOf(servers, name, workspace, dir)
	if err != nil {
		return err
	}
	// The server's refusal says where to log in. One that refuses only calls has its metadata at a well-known place.
	probe, cancel := context.WithTimeout(ctx, cmp.Or(settings.StartupTimeout.Duration, defaultStartup))
	defer cancel()
	s, err := dial(probe, settings, credentials{})
	if err == nil {
		_, err = s.listPage(probe, "", new(toolPage))
		s.close()
	}
	refusal, refused := errors.AsType[turnedAwayError](err)
	if err != nil && !refused {
		return fmt.Errorf("%s cannot be reached: %w", name, err)
	}
	return login.Run(ctx, settings.OAuth, settings.URL, refusal.challenges, file, person)
}

// Logout forgets a server's tokens, and reports whether there were any.
func Logout(servers Servers, name, workspace, dir string) (bool, error) {
	_, file, err := loginOf(servers, name, workspace, dir)
	if err != nil {
		return false, err
	}
	return file.Remove()
}
