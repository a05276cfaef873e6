// Package remote is the tool remote_trigger: one HTTP request, past the address guard. It makes one
// attempt at a time, and says in each failure whether the chain may make another.
package remote

import (
	"context"
	_ "embed"
	"fmt"
	"log/slog"
	"path"
	"strings"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/guard/egress"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

//go:embed schema.json
var schema []byte

// hostMemory is how long a host in egress.deduplicates is taken to remember an Idempotency-Key.
const hostMemory = 24 * time.Hour

// Options is what the tool needs.
type Options struct {
	Guard   *egress.Guard
	Secrets *secret.Set
	// Now is the clock by which tokens expire.
	Now func() time.Time
	Log *slog.Logger
}

// Tool returns remote_trigger.
func Tool(o Options) tool.Tool { return &trigger{NewClient(o)} }

type trigger struct{ *Client }

func (*trigger) Spec() tool.Spec {
	return tool.Spec{
		Name:        "remote_trigger",
		Description: "Send an HTTP request to a webhook or REST API.",
		Schema:      schema,
		Default:     tool.Ask,
		Timeout:     30 * time.Second,
		DefaultRetry: tool.Retry{
			BaseDelay: new(time.Second), MaxDelay: new(time.Minute), Jitter: new(false), Impatient: true,
		},
		Destinations: []string{"url", "auth.token_url"},
		// Of auth, only the type is listed. Its description names the other fields.
		Unlisted: []string{
			"auth.key", "auth.in", "auth.value*", "auth.token*", "auth.username*", "auth.password*", "auth.client_*", "auth.scopes",
			"auth.grant_type", "auth.secret*", "auth.algorithm", "auth.header_name",
			"retry.*", "validation.*", "connection_pool_size", "ca_bundle_path",
		},
		Cosmetic: []string{"connection_pool_size"},
	}
}

// Inspect refuses what is sure to fail, so that nobody is asked to approve it.
func (t *trigger) Inspect(call *tool.Call) (tool.Traits, error) {
	var a args
	if err := call.Decode(&a); err != nil {
		call.Secrets.Add(secret.Literals(string(call.Arguments))...)
		return tool.Traits{}, err
	}
	call.Secrets.Add(a.literals()...)
	var traits tool.Traits
	p, err := t.plan(call, &a)
	if err != nil {
		return traits, err
	}
	traits.ReadOnly, traits.Idempotent = p.reads, p.idempotent
	traits.Retry, traits.Timeout = a.Retry.policy(), seconds(a.Timeout)
	traits.Upstream, traits.Meaning = origin(p.url), p.meaning()
	traits.Target = origin(p.url) + path.Clean("/"+p.url.Path)
	if t.Guard.Deduplicates(p.url) {
		traits.Deduplicates = hostMemory
	}
	traits.LeavesGuard, traits.Bind = p.leaves(), p.bind()
	return traits, nil
}

// leaves says which guards the request leaves, in words for the operator.
func (p *plan) leaves() string {
	var guards []string
	if p.trust.Internal {
		guards = append(guards, "the address guard (allow_internal)")
	}
	if p.trust.SkipVerify {
		guards = append(guards, "TLS certificate checks (verify_ssl: false)")
	}
	if guards == nil {
		return ""
	}
	return fmt.Sprintf("The request asks to go without %s for %s.", strings.Join(guards, " and "), origin(p.url))
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

func invalidConfig(format string, args ...any) *tool.Error {
	return tool.Declinef(tool.InvalidParameters, tool.CodeInvalidConfig, format, args...)
}

func authFailed(format string, args ...any) *tool.Error {
	return tool.Declinef(tool.Authentication, tool.CodeAuthFailed, format, args...)
}

// Preview implements tool.Previewer. It shows the request with the defaults that the arguments leave out.
func (t *trigger) Preview(_ context.Context, call *tool.Call) tool.Preview {
	var a args
	if call.Decode(&a) != nil {
		return tool.Preview{}
	}
	return tool.Preview{Text: func() string {
		p, err := t.plan(call, &a)
		if err != nil {
			return ""
		}
		words := p.method + " " + p.url.Scheme + "://" + p.url.Host + p.url.EscapedPath()
		if a.Method == "" {
			words += " (POST is the default method)"
		}
		if len(p.body) > 0 {
			words += fmt.Sprintf("\nWith a body of %d bytes.", len(p.body))
		}
		return words
	}}
}
