package login

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/oauthex"
	"golang.org/x/oauth2"
)

// A Person is whoever logs in.
type Person struct {
	// Visit is given the page at which they do so. It must not block.
	Visit func(page string)
	// Pasted gets the address that their browser was sent back to, if it runs on another machine.
	Pasted <-chan string
}

// Run logs in to the server at the address, whose 401 had the challenges, and saves the tokens.
func Run(ctx context.Context, s Settings, address string, challenges []string, file File, person Person) error {
	earlier, err := file.read()
	if err != nil {
		return err
	}
	back, err := listen(ctx, cmp.Or(s.RedirectURL, "http://127.0.0.1:0/callback"))
	if err != nil {
		return err
	}
	defer back.close()
	var r record
	client, observer := *web, new(styleObserver)
	client.Transport = observer
	config := &auth.AuthorizationCodeHandlerConfig{
		PreregisteredClient: s.client(),
		DynamicClientRegistrationConfig: &auth.DynamicClientRegistrationConfig{Metadata: &oauthex.ClientRegistrationMetadata{
			ClientName: "toolsidecar", RedirectURIs: []string{back.url}, TokenEndpointAuthMethod: "none",
			GrantTypes: []string{"authorization_code", "refresh_token"}, ResponseTypes: []string{"code"},
		}},
		RedirectURL: back.url, RequestRefreshToken: true, AcceptUnadvertisedIss: true, Client: &client,
		ScopeFilter: func(scopes []string) []string {
			if s.Scopes != nil {
				scopes = s.Scopes
			}
			if earlier.Wanted != nil {
				scopes = slices.Concat(scopes, earlier.Scopes, earlier.Wanted)
			}
			r.Scopes = slices.Compact(slices.Sorted(slices.Values(scopes)))
			return r.Scopes
		},
		AuthorizationCodeFetcher: func(ctx context.Context, args *auth.AuthorizationArgs) (*auth.AuthorizationResult, error) {
			page, err := url.Parse(args.URL)
			if err != nil || page.Scheme != "https" && page.Scheme != "http" {
				return nil, errors.New("the server's login page is not an http or https URL")
			}
			r.Resource = page.Query().Get("resource")
			person.Visit(args.URL)
			return back.await(ctx, page.Query().Get("state"), person.Pasted)
		},
		NewTokenSource: func(_ context.Context, c *oauth2.Config, token *oauth2.Token) (oauth2.TokenSource, error) {
			r.ClientID, r.ClientSecret, r.TokenURL, r.AuthStyle = c.ClientID, c.ClientSecret, c.Endpoint.TokenURL, observer.last
			r.take(token)
			return oauth2.StaticTokenSource(token), nil // Only the sidecar refreshes.
		},
	}
	if s.ClientMetadataURL != "" {
		config.ClientIDMetadataDocumentConfig = &auth.ClientIDMetadataDocumentConfig{URL: s.ClientMetadataURL}
	}
	flow, err := auth.NewAuthorizationCodeHandler(config)
	if err != nil {
		return err
	}
	if err := authorize(ctx, flow, address, challenges); err != nil {
		return err
	}
	return file.locked(func() error { return file.write(r) })
}

// A styleObserver notes how the client authenticated in its last request, which is the one that got the token.
type styleObserver struct{ last oauth2.AuthStyle }

func (o *styleObserver) RoundTrip(r *http.Request) (*http.Response, error) {
	o.last = oauth2.AuthStyleInParams
	if _, _, basic := r.BasicAuth(); basic {
		o.last = oauth2.AuthStyleInHeader
	}
	return http.DefaultTransport.RoundTrip(r)
}

// A callback is the page on loopback that the browser is sent back to.
type callback struct {
	url     string
	answers chan url.Values
	close   func()
}

func listen(ctx context.Context, address string) (*callback, error) {
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "http" || u.Port() == "" || !slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, u.Hostname()) {
		return nil, errors.New("oauth.redirect_url must be on loopback and have a port, as in http://127.0.0.1:8765/callback")
	}
	l, err := new(net.ListenConfig).Listen(ctx, "tcp", u.Host)
	if err != nil {
		return nil, fmt.Errorf("the browser has nowhere to return to: %w", err)
	}
	u.Host = net.JoinHostPort(u.Hostname(), strconv.Itoa(l.Addr().(*net.TCPAddr).Port))
	c := &callback{url: u.String(), answers: make(chan url.Values, 16)}
	server := &http.Server{ReadHeaderTimeout: requestTimeout, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case c.answers <- r.URL.Query():
		default:
		}
		fmt.Fprintln(w, "You can close this page and return to the terminal.")
	})}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(l) }) // It ends by the shutdown below.
	c.close = func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = server.Shutdown(ctx) // A browser may hold a connection open.
		serving.Wait()
	}
	return c, nil
}

// await returns the answer to the request with this state. Any other visit of the page is passed over.
func (c *callback) await(ctx context.Context, state string, pasted <-chan string) (*auth.AuthorizationResult, error) {
	var answer url.Values
	for answer.Get("state") != state {
		select {
		case answer = <-c.answers:
		case line := <-pasted:
			u, err := url.Parse(line)
			if err != nil || u.Query().Get("state") != state {
				return nil, errors.New("that is not the address at which this login ended; paste all of it, with its code and state")
			}
			answer = u.Query()
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	if answer.Has("error") {
		return nil, fmt.Errorf("the server refused: %s", strings.TrimSpace(answer.Get("error")+" "+answer.Get("error_description")))
	}
	return &auth.AuthorizationResult{Code: answer.Get("code"), State: state, Iss: answer.Get("iss")}, nil
}
