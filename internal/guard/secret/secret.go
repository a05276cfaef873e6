// Package secret holds the values that must never reach a model, a log or the journal. It hands
// them out only for the hosts that the operator named, and masks them everywhere else.
package secret

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/toolsidecar/toolsidecar/internal/guard/egress"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Mask stands where a secret stood.
const Mask = "[REDACTED]"

// Settings is the config's "secrets" block, by name.
type Settings map[string]Source

// Redaction is the config's "redact" block.
type Redaction struct {
	// Patterns also redacts the credentials that the config does not name, by their form or their place.
	Patterns bool `yaml:"patterns"`
}

// Source is where a secret comes from, and where it may go.
type Source struct {
	// Env is the environment variable that holds it. Empty means the secret's own name.
	Env string `yaml:"env"`
	// Session, in place of Env, names the credential of the call's session that holds it.
	Session string       `yaml:"session"`
	Hosts   egress.Hosts `yaml:"hosts"`
}

var namePattern = regexp.MustCompile(`^[A-Za-z_][\w.-]*$`)

// Validate checks the names.
func (s Settings) Validate() error {
	for _, name := range slices.Sorted(maps.Keys(s)) {
		if !namePattern.MatchString(name) {
			return fmt.Errorf("%q cannot name a secret; use letters, digits and underscores", name)
		}
	}
	return nil
}

// Validate catches a value, or a ${NAME}, that stands where a name belongs.
func (s Source) Validate() error {
	if s.Session != "" && (s.Env != "" || !namePattern.MatchString(s.Session)) {
		return errors.New("session takes the name of one of Session.credentials, such as crm_token, and stands in place of env")
	}
	if s.Env != "" && !namePattern.MatchString(s.Env) {
		return errors.New("env takes the name of an environment variable, such as GITHUB_TOKEN, with no $ and not its value")
	}
	return nil
}

// A Set is safe for concurrent use.
type Set struct {
	mu      sync.Mutex
	current atomic.Pointer[state]
	// parent and credentials are set in the Set of one session.
	parent      *Set
	credentials tool.Credentials
}

// state never changes once it is published.
type state struct {
	named      map[string]named
	envNames   []string
	needles    []needle
	noPatterns bool
	// base is the parent's state that a session's was made from.
	base *state
}

type named struct {
	Source
	value string
}

// New makes a Set that redacts the given values.
func New(values ...string) *Set {
	s := &Set{}
	s.current.Store(&state{})
	s.Add(values...)
	return s
}

func (s *Set) change(edit func(*state)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := *s.load()
	next.needles, next.envNames = slices.Clone(next.needles), slices.Clone(next.envNames)
	edit(&next)
	slices.Sort(next.envNames)
	next.needles, next.envNames = distinct(next.needles), slices.Compact(next.envNames)
	s.current.Store(&next)
}

// Add redacts more values from now on, for good. They are the operator's, never a model's.
func (s *Set) Add(values ...string) {
	s.change(func(st *state) { st.needles = append(st.needles, needlesOf(values, false)...) })
}

// Configure applies the config's "redact" block.
func (s *Set) Configure(r Redaction) { s.change(func(st *state) { st.noPatterns = !r.Patterns }) }

// Forget stops redacting tokens that have long been replaced, so that the Set does not grow for ever.
func (s *Set) Forget(values ...string) {
	gone := needlesOf(values, false)
	s.change(func(st *state) {
		st.needles = slices.DeleteFunc(st.needles, func(n needle) bool { return slices.Contains(gone, n) })
	})
}

// AddEnv is Add for the values of environment variables, which EnvNames then lists.
func (s *Set) AddEnv(names ...string) {
	s.change(func(st *state) {
		for _, name := range names {
			st.addEnv(name)
		}
	})
}

func (st *state) addEnv(name string) string {
	// A value that was read from a file often ends in a line break.
	value := strings.TrimSpace(os.Getenv(name))
	st.envNames, st.needles = append(st.envNames, name), append(st.needles, needlesOf([]string{value}, false)...)
	return value
}

// Load replaces the named secrets. One that is dropped can no longer be used, and is still redacted.
func (s *Set) Load(settings Settings) (warnings []string) {
	s.change(func(st *state) {
		st.named = map[string]named{}
		for _, name := range slices.Sorted(maps.Keys(settings)) {
			n := named{Source: settings[name]}
			if n.Session != "" {
				st.named[name] = n
				continue
			}
			n.Env = cmp.Or(n.Env, name)
			switch n.value = st.addEnv(n.Env); {
			case n.value == "":
				warnings = append(warnings, fmt.Sprintf("secrets.%s: its environment variable is not set", name))
			case len(n.value) < minLength:
				warnings = append(warnings, fmt.Sprintf("secrets.%s: a value of under %d bytes is too short to be redacted", name, minLength))
			}
			st.named[name] = n
		}
	})
	return warnings
}

// EnvNames lists the environment variables that hold secrets, which no child process should inherit.
func (s *Set) EnvNames() []string { return slices.Clone(s.load().envNames) }

// Exists reports whether the name is configured and has a value.
func (s *Set) Exists(name string) bool { return s.load().named[name].value != "" }

// Configured reports whether the name stands in the config.
func (s *Set) Configured(name string) bool {
	_, ok := s.load().named[name]
	return ok
}

// Hosts gives each configured name with the hosts that its secret may be sent to.
func (s *Set) Hosts() map[string]egress.Hosts {
	hosts := map[string]egress.Hosts{}
	for name, n := range s.load().named {
		hosts[name] = n.Hosts
	}
	return hosts
}

// Resolve returns a secret's value for a request to the URL. The error is fit for a model.
func (s *Set) Resolve(name string, to *url.URL) (string, error) {
	all := s.load().named
	n, ok := all[name]
	switch {
	case !ok:
		var usable []string
		for _, other := range slices.Sorted(maps.Keys(all)) {
			if all[other].Hosts.MatchURL(to) {
				usable = append(usable, other)
			}
		}
		// The name stays unsaid: a model may have put the credential itself in its place.
		return "", fmt.Errorf("no secret of that name stands under secrets: in the sidecar's config (for %s it has: %s)",
			to.Host, cmp.Or(strings.Join(usable, ", "), "none"))
	case !n.Hosts.MatchURL(to):
		return "", fmt.Errorf("the secret %s may not be sent to %s; its hosts are %v", name, to.Host, n.Hosts)
	case to.Scheme != "https" && !isLoopback(to.Hostname()) && !slices.ContainsFunc(n.Hosts, func(h egress.Host) bool { return h.HasPort() && h.MatchURL(to) }):
		return "", fmt.Errorf("the secret %s would travel unencrypted; use https, or have the operator list %s, with its port, among its hosts", name, egress.Address(to))
	case n.value == "" && n.Session != "":
		return "", fmt.Errorf("the secret %s is the session's credential %q, which this session lacks", name, n.Session)
	case n.value == "":
		return "", fmt.Errorf("the secret %s has no value: its variable is not set in the sidecar's environment", name)
	}
	return n.value, nil
}

func isLoopback(host string) bool {
	addr, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && addr.IsLoopback()
}
