package apis

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"golang.org/x/net/http/httpguts"
)

// Settings is the config's "apis" block, by name.
type Settings map[string]API

// API says how to reach one service, and which of its operations are tools.
type API struct {
	// OpenAPI is the path of the service's document, from the config's folder, or its URL.
	OpenAPI string `yaml:"openapi"`
	// BaseURL is all that stands before an operation's path. The document's own servers are never used.
	BaseURL string `yaml:"base_url"`
	// GRPC is HOST:PORT or unix://PATH, and stands in place of openapi and base_url.
	GRPC string `yaml:"grpc"`
	// Descriptors is the path of a descriptor set, for a gRPC service without reflection.
	Descriptors string `yaml:"descriptors"`
	// TLS is for gRPC, and by default on for any address but loopback and a Unix socket.
	TLS *bool `yaml:"tls"`
	// CAFile holds PEM certificates that replace the system's.
	CAFile string `yaml:"ca_file"`
	// Operations holds patterns of an operationId, of "METHOD /path", or of "package.Service/Method".
	Operations []string `yaml:"operations"`
	// Headers go with each request, and may hold ${VAR} and ${session:NAME}.
	Headers     map[string]string `yaml:"headers"`
	OAuth       *OAuth            `yaml:"oauth"`
	Idempotency *Idempotency      `yaml:"idempotency"`
	// Timeout bounds each attempt.
	Timeout time.Duration `yaml:"timeout"`

	// fault says why the entry cannot be used.
	fault error
}

// OAuth gets a bearer token with the client's own credentials.
type OAuth struct {
	// Grant can only be client_credentials.
	Grant        string   `yaml:"grant"`
	TokenURL     string   `yaml:"token_url"`
	ClientID     string   `yaml:"client_id"`
	ClientSecret string   `yaml:"client_secret"`
	Scopes       []string `yaml:"scopes"`
	Audience     string   `yaml:"audience"`
}

// Idempotency says where the service takes the id by which it knows a repeat.
type Idempotency struct {
	Header string `yaml:"header"`
	// Field is a field of the request, or a query parameter. An operation that lacks it is not deduplicated.
	Field string `yaml:"field"`
	// Window is how long the service remembers an id.
	Window time.Duration `yaml:"window"`
}

// Validate refuses a service that cannot be reached in exactly one way.
func (a API) Validate() error {
	switch {
	case (a.OpenAPI == "") == (a.GRPC == ""):
		return errors.New("give either openapi or grpc")
	case a.OpenAPI != "" && a.BaseURL == "":
		return errors.New("base_url is missing; the document's own servers are never used")
	case a.OpenAPI != "" && (a.Descriptors != "" || a.TLS != nil), a.GRPC != "" && a.BaseURL != "":
		return errors.New("descriptors and tls go with grpc, and base_url with openapi")
	case len(a.Operations) == 0:
		return errors.New("operations is missing; `sidecar apis FILE` lists those that there are")
	}
	for name := range a.Headers {
		if !httpguts.ValidHeaderFieldName(name) {
			return fmt.Errorf("headers: %q cannot name a header", name)
		}
	}
	return nil
}

// Unusable implements document.Separable: a mistake in an entry takes only that API down.
func (a *API) Unusable(why error) { a.fault = why }

// Validate checks that the grant has what it needs.
func (o OAuth) Validate() error {
	if o.TokenURL == "" || o.ClientID == "" || o.ClientSecret == "" || cmp.Or(o.Grant, "client_credentials") != "client_credentials" {
		return errors.New("give token_url, client_id and client_secret; the only grant is client_credentials")
	}
	return nil
}

// Validate takes no window for granted, since a wrong one pays twice.
func (i Idempotency) Validate() error {
	if (i.Header == "") == (i.Field == "") || i.Header != "" && !httpguts.ValidHeaderFieldName(i.Header) || i.Window <= 0 {
		return errors.New("give either header or field, and the window for which the service remembers an id, as in {header: Idempotency-Key, window: 24h}")
	}
	return nil
}
