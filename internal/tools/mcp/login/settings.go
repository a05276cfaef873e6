// Package login gets, keeps and renews the OAuth tokens with which the sidecar reaches an MCP server.
package login

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/oauthex"
	"go.yaml.in/yaml/v3"

	"github.com/toolsidecar/toolsidecar/internal/parse/document"
)

// Settings is a server's "oauth" block. With no key in it, the sidecar registers itself as a client.
type Settings struct {
	// Grant is authorization_code, for a person who runs `sidecar login`, or client_credentials.
	Grant        string   `yaml:"grant"`
	ClientID     string   `yaml:"client_id"`
	ClientSecret string   `yaml:"client_secret"`
	Scopes       []string `yaml:"scopes"`
	// Issuer, if set, is the only authorization server that is shown ClientID and ClientSecret.
	Issuer string `yaml:"issuer"`
	// ClientMetadataURL is that of a document that describes the client, for servers that take one.
	ClientMetadataURL string `yaml:"client_metadata_url"`
	// RedirectURL is where on loopback the browser returns to. By default its port is any free one.
	RedirectURL string `yaml:"redirect_url"`
	Enabled     *bool  `yaml:"enabled"`
}

// IsService reports whether the sidecar gets its tokens with no person.
func (s Settings) IsService() bool { return s.Grant == "client_credentials" }

// Validate checks that the grant has what it needs.
func (s Settings) Validate() error {
	switch {
	case s.IsService() && (s.ClientID == "" || s.ClientSecret == ""):
		return errors.New("the grant client_credentials needs client_id and client_secret")
	case !s.IsService() && s.Grant != "" && s.Grant != "authorization_code":
		return fmt.Errorf("grant: want authorization_code or client_credentials, not %q", s.Grant)
	}
	return nil
}

// ForeignKey lets the block of another MCP client load as it is.
func (Settings) ForeignKey(_ string, nearMiss bool) bool { return !nearMiss }

// Translate implements document.Translator for the spellings of other clients.
func (Settings) Translate(m *document.Mapping) {
	m.Rename("clientId", "client_id")
	m.Rename("clientSecret", "client_secret")
	m.Rename("redirectUri", "redirect_url")
	m.Rename("grant_type", "grant")
	m.Rename("scope", "scopes")
	if port := m.Take("callbackPort"); port != nil {
		m.Set("redirect_url", document.Text("http://localhost:"+port.Value+"/callback"))
	}
	if scopes := m.Get("scopes"); scopes != nil && scopes.Kind == yaml.ScalarNode {
		m.Set("scopes", document.List(scopes)) // The list is joined with spaces.
	}
}

func (s Settings) client() *oauthex.ClientCredentials {
	if s.ClientID == "" {
		return nil
	}
	client := &oauthex.ClientCredentials{ClientID: s.ClientID, Issuer: s.Issuer}
	if s.ClientSecret != "" {
		client.ClientSecretAuth = &oauthex.ClientSecretAuth{ClientSecret: s.ClientSecret}
	}
	return client
}

// requestTimeout bounds each request to an authorization server.
const requestTimeout = 30 * time.Second

// web follows a redirect only within an origin, since a request's body may hold a secret.
var web = &http.Client{Timeout: requestTimeout, CheckRedirect: func(next *http.Request, via []*http.Request) error {
	if len(via) >= 10 || via[0].Method != http.MethodGet && (next.URL.Scheme != via[0].URL.Scheme || next.URL.Host != via[0].URL.Host) {
		return http.ErrUseLastResponse
	}
	return nil
}}

// authorize starts one of the SDK's flows, as if the server had just answered 401 with the challenges.
func authorize(ctx context.Context, flow auth.OAuthHandler, address string, challenges []string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, nil)
	if err != nil {
		return errors.New("the server's url cannot be used")
	}
	// A resource is named without the query, which may hold a key.
	request.URL.RawQuery, request.URL.Fragment = "", ""
	return flow.Authorize(ctx, request, &http.Response{
		StatusCode: http.StatusUnauthorized, Header: http.Header{"Www-Authenticate": challenges}, Body: http.NoBody,
	})
}
