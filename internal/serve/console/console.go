// Package console is the operator's web page: the inbox, grants, calls, sessions and tools.
//
// The page is static and asks a JSON API for all that it shows. It holds its login as a bearer token
// and never as a cookie, since a browser sends a cookie to every port of a host, and so to any
// server that an agent has started there.
package console

import (
	"crypto/rand"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/toolsidecar/toolsidecar/internal/catalog"
	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/interceptor"
	"github.com/toolsidecar/toolsidecar/internal/operator"
	"github.com/toolsidecar/toolsidecar/internal/store"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tools/build"
	"github.com/toolsidecar/toolsidecar/internal/tools/shell"
	"github.com/toolsidecar/toolsidecar/internal/tools/undo"
)

// Path is where the console is mounted.
const Path = "/console/"

const (
	maxRequestBytes = 2 << 20
	// With Trusted Types required and no policy allowed, the browser refuses to parse any string as HTML.
	contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)

//go:embed assets
var assets embed.FS

// Options is what a Console needs.
type Options struct {
	// URL is the base of the address that it is served on.
	URL string
	// CertFile is the PEM certificate that it is served with, if any. It answers to the names in it.
	CertFile  string
	Workspace string
	// OperatorFlags and ApproverFlags give the flags with which `sidecar console` finds this sidecar from any folder.
	OperatorFlags, ApproverFlags func() string
	Store                        *store.Store
	Chain                        *interceptor.Chain
	Operator                     *operator.Service
	Catalog                      *catalog.Catalog
	Builder                      *build.Builder
	History                      *undo.History
	Commands                     *shell.Shell
	Now                          func() time.Time
	Log                          *slog.Logger
}

// Console is the handler of all under Path.
type Console struct {
	o             Options
	base          *url.URL
	mux           *http.ServeMux
	links, logins passes
	// boot starts each login token, so that one from before a restart can be told.
	boot string
	// fits remembers the answers, since the inbox is polled.
	fits *lru.Cache[fit, bool]
}

// New starts nothing.
func New(o Options) (*Console, error) {
	base, err := url.Parse(o.URL)
	if err != nil {
		return nil, err
	}
	files, err := fs.Sub(assets, "assets")
	if err != nil {
		return nil, err
	}
	c := &Console{o: o, base: base, boot: rand.Text()[:8] + ".", mux: http.NewServeMux(), links: passes{life: linkLife}, logins: passes{life: loginLife}}
	c.fits, _ = lru.New[fit, bool](10 * maxSifted) // The size is positive.
	c.mux.Handle("GET "+Path, http.StripPrefix(Path, http.FileServerFS(files)))
	c.mux.HandleFunc("POST "+Path+"api/login", func(w http.ResponseWriter, r *http.Request) {
		v, err := c.login(r)
		reply(w, v, err)
	})
	for route, handle := range map[string]func(*request) (any, error){
		"POST logout":                  c.logout,
		"GET inbox":                    c.inbox,
		"GET escalations/{id}":         c.escalation,
		"POST escalations/{id}":        c.decide,
		"GET unknowns/{id}":            c.unknown,
		"POST unknowns/{id}":           c.resolve,
		"POST escalations/{id}/prefix": c.checkPrefix,
		"DELETE denials/{id}":          c.lift,
		"GET grants":                   c.grants,
		"DELETE grants/{id}":           c.revoke,
		"GET sessions":                 c.sessions,
		"GET calls":                    c.calls,
		"GET calls/{id}":               c.call,
		"POST calls/{id}/undo":         c.undo,
		"GET search":                   c.search,
		"GET export":                   c.export,
		"GET gate":                     c.gate,
		"GET tools":                    c.tools,
	} {
		c.mux.HandleFunc(strings.Replace(route, " ", " "+Path+"api/", 1), func(w http.ResponseWriter, r *http.Request) {
			token, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
			token, thisBoot := strings.CutPrefix(token, c.boot)
			h, ok := c.logins.holder(token, c.o.Now())
			if !thisBoot && strings.Contains(token, ".") {
				reply(w, nil, errRestarted)
				return
			}
			if !ok {
				reply(w, nil, errLoggedOut)
				return
			}
			if h.Approver && !slices.Contains(forApprovers, route) {
				reply(w, nil, fmt.Errorf("%w: an approver has only the inbox", approval.ErrForbidden))
				return
			}
			v, err := handle(&request{r, h.Actor, token})
			reply(w, v, err)
		})
	}
	return c, nil
}

// forApprovers holds the routes that are open to an approver. Each keeps to what is theirs.
var forApprovers = []string{
	"POST logout", "GET inbox", "GET escalations/{id}", "POST escalations/{id}", "POST escalations/{id}/prefix", "GET unknowns/{id}", "POST unknowns/{id}",
}

// A request comes from somebody who is logged in.
type request struct {
	*http.Request
	actor approval.Actor
	token string
}

// decider is the actor as a decision records them. An approver's name stands alone, as the config has it.
func (r *request) decider() approval.Actor {
	if r.actor.Approver {
		return r.actor
	}
	return approval.Actor{Name: r.actor.String() + " (console)"}
}

func (c *Console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Content-Security-Policy", contentPolicy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "same-origin")
	h.Set("Cross-Origin-Opener-Policy", "same-origin")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("Cache-Control", "no-store")
	r.Body = http.MaxBytesReader(w, r.Body, maxRequestBytes)
	origin, reads := r.Header.Get("Origin"), r.Method == http.MethodGet || r.Method == http.MethodHead
	switch {
	case !c.answersTo((&url.URL{Host: r.Host}).Hostname()):
		http.Error(w, "The console does not answer to this host name. Use the link from `sidecar console`.", http.StatusForbidden)
	case origin != c.base.Scheme+"://"+r.Host && (origin != "" || !reads):
		http.Error(w, "The console takes requests only from its own page.", http.StatusForbidden)
	default:
		c.mux.ServeHTTP(w, r)
	}
}

// answersTo keeps out a page whose own name has been pointed at this address. The port is free, so
// that a tunnel works.
func (c *Console) answersTo(host string) bool {
	if strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback() || host == c.base.Hostname() {
		return true
	}
	cert := c.certificate()
	return cert != nil && cert.VerifyHostname(host) == nil
}

var (
	errLoggedOut  = errors.New("this browser is not logged in, or its login has ended")
	errRestarted  = errors.New("the sidecar has restarted, which ends every login; the calls that were waiting still are")
	errLinkSpent  = errors.New("this link has been used, or has expired")
	errBadRequest = errors.New("the request is not valid")
)

var statuses = map[error]int{
	errLoggedOut:          http.StatusUnauthorized,
	errRestarted:          http.StatusUnauthorized,
	errLinkSpent:          http.StatusUnauthorized,
	errBadRequest:         http.StatusBadRequest,
	approval.ErrInvalid:   http.StatusBadRequest,
	journal.ErrNotUnknown: http.StatusConflict,
	approval.ErrForbidden: http.StatusForbidden,
	approval.ErrNotDenied: http.StatusConflict,
	approval.ErrDecided:   http.StatusConflict,
	undo.ErrNothing:       http.StatusNotFound,
	sqldb.ErrNotFound:     http.StatusNotFound,
	sqldb.ErrUnavailable:  http.StatusServiceUnavailable,
}

type object = map[string]any

// visibleStrings applies to every string of every reply, so that no new field can forget it.
var visibleStrings = json.WithMarshalers(json.MarshalToFunc(func(enc *jsontext.Encoder, s string) error {
	return enc.WriteToken(jsontext.String(text.Visible(s)))
}))

func reply(w http.ResponseWriter, v any, err error) {
	if d, ok := v.(download); ok && err == nil {
		w.Header().Set("Content-Type", "application/octet-stream")
		_, _ = w.Write(d)
		return
	}
	status := http.StatusOK
	if err != nil {
		status, v = http.StatusInternalServerError, object{"error": text.Clip(err.Error(), 1500)}
		for known, code := range statuses {
			if errors.Is(err, known) {
				status = code
			}
		}
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.MarshalWrite(w, v, visibleStrings, json.Deterministic(true)) // It fails only if the browser has gone.
}

func decode(r *http.Request, v any) error {
	if err := json.UnmarshalRead(r.Body, v, json.RejectUnknownMembers(true)); err != nil {
		return fmt.Errorf("%w: %w", errBadRequest, err)
	}
	return nil
}

// word is an enum value as the page shows it: "approval required" for CALL_STATUS_APPROVAL_REQUIRED.
func word(value fmt.Stringer, prefix string) string {
	return strings.ToLower(strings.ReplaceAll(strings.TrimPrefix(value.String(), prefix), "_", " "))
}

// sessionRef is a session's id for showing, and in a form that the page can send back unchanged.
func sessionRef(id string) object {
	return object{"name": text.VisibleLine(id), "key": url.QueryEscape(id)}
}

func millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
