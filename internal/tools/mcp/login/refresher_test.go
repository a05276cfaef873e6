package login

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"golang.org/x/oauth2"

	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
)

// loggedIn gives the tokens of a login that is due for its refresh.
func loggedIn(t *testing.T, r record, endpoint http.HandlerFunc) (Tokens, File) {
	t.Helper()
	server := httptest.NewServer(endpoint)
	t.Cleanup(server.Close)
	r.ClientID, r.TokenURL, r.AccessToken, r.RefreshToken, r.RenewAt = "client", server.URL, "old-access", "old-refresh", time.Unix(1, 0)
	file := FileOf(t.TempDir(), "wiki", "https://wiki.example.com")
	tokens, err := New(Settings{}, "", file, secret.New())
	if err := cmp.Or(err, file.write(r)); err != nil {
		t.Fatal(err)
	}
	return tokens, file
}

func TestWhatARefreshsAnswerDoesToTheLogin(t *testing.T) {
	for _, c := range []struct {
		status int
		body   string
		// access is given to a call, and refresh is left in the file.
		access, refresh string
		needsLogin      bool
	}{
		{200, `{"access_token":"new-access","refresh_token":"new-refresh"}`, "new-access", "new-refresh", false},
		{200, `{"access_token":"new-access"}`, "new-access", "old-refresh", false},
		{503, `busy`, "old-access", "old-refresh", false},
		{500, `{"error":"invalid_grant"}`, "old-access", "old-refresh", false},
		{400, `{"error":"invalid_request"}`, "old-access", "old-refresh", false},
		{401, `a gateway's page`, "old-access", "old-refresh", false},
		{401, `{"error":"invalid_client"}`, "old-access", "old-refresh", true},
		{400, `{"error":"invalid_grant"}`, "old-access", "", true},
		{200, `{"error":"bad_refresh_token"}`, "old-access", "", true},
	} {
		t.Run(fmt.Sprint(c.status, c.body), func(t *testing.T) {
			requests := 0
			tokens, file := loggedIn(t, record{}, func(w http.ResponseWriter, _ *http.Request) {
				requests++
				w.Header().Set("Content-Type", "application/json")
				w.WriteHeader(c.status)
				fmt.Fprint(w, c.body)
			})
			for range 3 {
				if token, err := tokens.Token(t.Context()); token != c.access || err != nil {
					t.Errorf("a call got %q and %v", token, err)
				}
			}
			if r, _ := file.read(); r.RefreshToken != c.refresh || requests != 1 {
				t.Errorf("%q is kept, after %d requests", r.RefreshToken, requests)
			}
			again, err := tokens.Refused(t.Context(), "old-access", &http.Response{StatusCode: http.StatusUnauthorized})
			if again != (c.access == "new-access") || errors.Is(err, ErrNeeded) != c.needsLogin {
				t.Errorf("after a 401: %v and %v", again, err)
			}
		})
	}
}

func TestRefreshTokenIsSentOnceHoweverTheClientAuthenticates(t *testing.T) {
	for _, c := range []struct {
		login record
		want  string
	}{
		{record{}, "form "},
		{record{ClientSecret: "the-secret"}, "header "},
		{record{ClientSecret: "the-secret", AuthStyle: oauth2.AuthStyleInParams}, "form "},
	} {
		got := ""
		tokens, _ := loggedIn(t, c.login, func(w http.ResponseWriter, r *http.Request) {
			_, _, basic := r.BasicAuth()
			got += map[bool]string{true: "header ", false: "form "}[basic]
			w.WriteHeader(http.StatusBadGateway)
		})
		if _, err := tokens.Token(t.Context()); err != nil || got != c.want {
			t.Errorf("%+v sent %q, and gave %v", c.login, got, err)
		}
	}
}

func TestSettingsNeedWhatTheirGrantDoes(t *testing.T) {
	for _, c := range []struct {
		Settings
		valid bool
	}{
		{Settings{}, true},
		{Settings{Grant: "authorization_code"}, true},
		{Settings{Grant: "client_credentials", ClientID: "a", ClientSecret: "b"}, true},
		{Settings{Grant: "client_credentials", ClientID: "a"}, false},
		{Settings{Grant: "password"}, false},
	} {
		if err := c.Validate(); (err == nil) != c.valid {
			t.Errorf("%+v gave %v", c.Settings, err)
		}
	}
}
