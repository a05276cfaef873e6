package mcp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// httpLink reaches a server through one of the SDK's HTTP transports.
type httpLink struct {
	client *sdk.ClientSession
	ending
	stop func()
}

// dial tries Streamable HTTP and then, unless the config names a type, the older SSE transport.
func dial(ctx context.Context, settings Server, client *sdk.Client) (link, error) {
	endpoint, err := url.Parse(settings.URL)
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "http" && endpoint.Scheme != "https" {
		return nil, errors.New("its url is not an http or https URL")
	}
	pool := http.DefaultTransport.(*http.Transport).Clone()
	pool.MaxIdleConnsPerHost = 64
	web := &http.Client{Transport: &tap{pool, endpoint, settings.Headers}}
	var (
		streamable sdk.Transport = &sdk.StreamableClientTransport{Endpoint: settings.URL, HTTPClient: web, MaxEventSize: maxTapped}
		sse        sdk.Transport = &sdk.SSEClientTransport{Endpoint: settings.URL, HTTPClient: web, MaxEventSize: maxTapped}
		first      error
	)
	transports := []sdk.Transport{streamable, sse}
	if settings.Type == "sse" {
		transports = transports[1:]
	} else if settings.Type != "" {
		transports = transports[:1]
	}
	for _, transport := range transports {
		// The SSE transport lives as long as the context that it connected with.
		life, end := context.WithCancel(context.WithoutCancel(ctx))
		life, seen := watch(life)
		detach := context.AfterFunc(ctx, end)
		session, err := client.Connect(life, transport, nil)
		if detach(); err == nil {
			l := &httpLink{client: session, ending: newEnding(), stop: func() { end(); pool.CloseIdleConnections() }}
			go func() {
				l.end(fmt.Errorf("the connection ended (%w)", withoutURL(errors.Join(session.Wait(), errHungUp))))
			}()
			return l, nil
		}
		end()
		pool.CloseIdleConnections()
		if ctx.Err() != nil {
			return nil, errSlowStart
		}
		status := seen.last().status
		if first == nil {
			first = fmt.Errorf("no session could be opened: %w", withoutURL(err))
		}
		if status < 400 || status >= 500 {
			break
		}
	}
	return nil, first
}

var errHungUp = errors.New("closed")

// withoutURL leaves out the URL that net/http puts in its errors, since its query may hold a token.
func withoutURL(err error) error {
	if e, ok := errors.AsType[*url.Error](err); ok {
		return e.Err
	}
	return errors.New(queries.ReplaceAllString(strings.TrimSuffix(err.Error(), "\n"+errHungUp.Error()), "$1"))
}

func (l *httpLink) request(ctx context.Context, method string, p params) (json.RawMessage, error) {
	ctx, seen := watch(ctx)
	if method == "tools/list" {
		result, err := l.client.ListTools(ctx, &sdk.ListToolsParams{Cursor: p.Cursor})
		if err != nil {
			return nil, classify(err, seen.last())
		}
		return acceptedTools(result)
	}
	result, err := l.client.CallTool(ctx, &sdk.CallToolParams{Name: p.Name, Arguments: json.RawMessage(p.Arguments), Meta: p.Meta})
	if err != nil {
		return nil, classify(err, seen.last())
	}
	if raw, ok := result.Meta[rawKey].(string); ok {
		return json.RawMessage(raw), nil
	}
	return json.Marshal(result)
}

// acceptedTools gives the page as the server wrote it, less the tools that the SDK found invalid.
func acceptedTools(result *sdk.ListToolsResult) (json.RawMessage, error) {
	var page toolPage
	if raw, ok := result.Meta[rawKey].(string); ok {
		if err := jsonv2.Unmarshal([]byte(raw), &page, lenient); err != nil {
			return nil, err
		}
	}
	accepted := map[string]bool{}
	for _, t := range result.Tools {
		accepted[t.Name] = true
	}
	page.Tools = slices.DeleteFunc(page.Tools, func(raw jsontext.Value) bool {
		var d definition
		return jsonv2.Unmarshal(raw, &d, lenient) == nil && !accepted[d.Name]
	})
	return jsonv2.Marshal(page, lenient)
}

// classify says what is known of a request that failed, from what went over the wire.
func classify(err error, seen exchange) error {
	answer, isRPC := errors.AsType[*jsonrpc.Error](err)
	switch {
	case seen.tooLarge:
		return errTooLarge
	case !seen.sent, errors.Is(err, sdk.ErrSessionMissing) && seen.status == http.StatusNotFound:
		return unsentError{withoutURL(err)}
	case seen.status == http.StatusUnauthorized, seen.status == http.StatusForbidden, seen.status == http.StatusTooManyRequests:
		return turnedAwayError{seen}
	case seen.askedForInput:
		return errNeedsInput
	case isRPC && !slices.Contains([]string{"rejected by transport", "client is closing", "server is closing"}, answer.Message):
		return answer // Those three are the SDK's own.
	}
	return withoutURL(err)
}

// turnedAwayError is a request that the server refused before it looked at it.
type turnedAwayError struct{ exchange }

func (t turnedAwayError) Error() string {
	return fmt.Sprintf("it answered with HTTP %d %s", t.status, http.StatusText(t.status))
}

func (l *httpLink) close() {
	_ = l.client.Close() // It tells the server, if that is still there.
	l.stop()
	<-l.done
}
