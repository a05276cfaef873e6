package wasm

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/guard/egress"
	"github.com/toolsidecar/toolsidecar/internal/parse/document"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const (
	// CapabilitiesName is what Load calls the capabilities in its messages.
	CapabilitiesName     = "capabilities.json"
	maxCapabilitiesBytes = 64 << 10
)

// Capabilities is a NAME.capabilities.json file. The zero value grants nothing.
type Capabilities struct {
	HTTP struct {
		Endpoints []Endpoint `yaml:"allowed_endpoints" json:"allowed_endpoints,omitempty"`
	} `yaml:"http" json:"http,omitzero"`
	Workspace Workspace `yaml:"workspace" json:"workspace,omitzero"`
	Secrets   struct {
		// Allowed holds names, or patterns with "*".
		Allowed []string `yaml:"allowed" json:"allowed,omitempty"`
	} `yaml:"secrets" json:"secrets,omitzero"`
	ToolInvoke struct {
		Aliases map[string]string `yaml:"aliases" json:"aliases,omitempty"`
	} `yaml:"tool_invoke" json:"tool_invoke,omitzero"`
}

// ParseCapabilities reads a capabilities file, whose name starts each message. Empty text grants nothing.
func ParseCapabilities(name string, data []byte) (c Capabilities, warnings []string, err error) {
	if len(data) > maxCapabilitiesBytes {
		return c, nil, fmt.Errorf("the capabilities are over the limit of %d KiB", maxCapabilitiesBytes>>10)
	}
	warnings, err = document.Decode(name, data, &c)
	// Empty is the same as absent, also to String.
	c.HTTP.Endpoints = append([]Endpoint(nil), c.HTTP.Endpoints...)
	c.Workspace.Prefixes = append([]string(nil), c.Workspace.Prefixes...)
	c.Secrets.Allowed = append([]string(nil), c.Secrets.Allowed...)
	if len(c.ToolInvoke.Aliases) == 0 {
		c.ToolInvoke.Aliases = nil
	}
	return c, warnings, err
}

// ForeignKey implements document.Foreign. Other hosts' files have more top-level keys, and ignoring
// one grants nothing. Further in, an unknown key may be a restriction that was meant, and is an error.
func (*Capabilities) ForeignKey(_ string, nearMiss bool) bool { return !nearMiss }

// String gives the capabilities as JSON, the same however the file was laid out. "{}" means none.
func (c Capabilities) String() string {
	data, _ := json.Marshal(c) // Strings, lists and maps of them always marshal.
	return string(data)
}

// ReadOnly reports whether a tool with these capabilities can change nothing. What an alias stands for
// can change after the tool is installed, so any alias counts as a write.
func (c Capabilities) ReadOnly() bool {
	return len(c.ToolInvoke.Aliases) == 0 && !slices.ContainsFunc(c.HTTP.Endpoints, func(e Endpoint) bool {
		return len(e.Methods) == 0 || slices.ContainsFunc(e.Methods, writes)
	})
}

var readingMethods = []string{http.MethodGet, http.MethodHead, http.MethodOptions}

func writes(method string) bool { return !slices.Contains(readingMethods, method) }

var methods = append([]string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete}, readingMethods...)

// An Endpoint is a part of a host that a tool may send requests to.
type Endpoint struct {
	Host egress.Host `yaml:"host" json:"host"`
	// PathPrefix covers whole segments. Empty means every path, and no Methods every method.
	PathPrefix string   `yaml:"path_prefix" json:"path_prefix,omitempty"`
	Methods    []string `yaml:"methods" json:"methods,omitempty"`
}

// Validate checks the endpoint, and puts its methods in upper case.
func (e *Endpoint) Validate() error {
	if e.Host.String() == "" {
		return errors.New("host is missing")
	}
	if e.PathPrefix != "" && !strings.HasPrefix(e.PathPrefix, "/") {
		return errors.New(`path_prefix must start with "/"`)
	}
	for i, method := range e.Methods {
		if e.Methods[i] = strings.ToUpper(method); !slices.Contains(methods, e.Methods[i]) {
			return fmt.Errorf("%q is not one of the methods %s", method, strings.Join(methods, ", "))
		}
	}
	return nil
}

// Warning points out an endpoint that may be wider than was meant.
func (e *Endpoint) Warning() string {
	switch {
	case e.Host.String() == "*":
		return "this endpoint covers every public host"
	case len(e.Methods) == 0:
		return "no methods are listed, so all are allowed and the tool is not read-only"
	}
	return ""
}

func (e Endpoint) covers(method string, u *url.URL) bool {
	if !e.Host.MatchURL(u) || len(e.Methods) > 0 && !slices.Contains(e.Methods, method) {
		return false
	}
	if e.PathPrefix == "" || e.PathPrefix == "/" {
		return true
	}
	rest, ok := strings.CutPrefix(u.Path, e.PathPrefix)
	// A secret may finish a segment, as in /bot{TOKEN}/send.
	return ok && !climbs(u.Path) && (rest == "" || rest[0] == '/' || rest[0] == '{' || strings.HasSuffix(e.PathPrefix, "/"))
}

// climbs reports whether some server would take a decoded path out of its prefix.
func climbs(path string) bool {
	path = strings.NewReplacer("%2e", ".", "%2f", "/", "%5c", "/", `\`, "/", ";", "/").Replace(strings.ToLower(path))
	return slices.Contains(strings.Split(path, "/"), "..")
}

func (c Capabilities) allowsRequest(method string, u *url.URL) bool {
	return slices.ContainsFunc(c.HTTP.Endpoints, func(e Endpoint) bool { return e.covers(method, u) })
}

func (c Capabilities) allowsSecret(name string) bool { return tool.MatchAny(c.Secrets.Allowed, name) }

// Workspace is the part of the workspace that a tool may read.
type Workspace struct {
	// Prefixes are files and folders. "." is the whole workspace, for which a file may also say true.
	Prefixes []string `yaml:"allowed_prefixes" json:"allowed_prefixes,omitempty"`
}

// UnmarshalText reads true or false.
func (w *Workspace) UnmarshalText(text []byte) error {
	switch string(text) {
	case "true":
		w.Prefixes = []string{"."}
	case "false":
	default:
		return errors.New(`want true, false or {"allowed_prefixes": [...]}`)
	}
	return nil
}

// Validate checks the prefixes, and cleans them.
func (w *Workspace) Validate() error {
	for i, prefix := range w.Prefixes {
		if w.Prefixes[i] = path.Clean(cmp.Or(prefix, "..")); !filepath.IsLocal(w.Prefixes[i]) {
			return fmt.Errorf("%q is not a path inside the workspace, such as docs/", prefix)
		}
	}
	return nil
}

// Warning points out a prefix that is likely to cover nothing.
func (w *Workspace) Warning() string {
	if i := slices.IndexFunc(w.Prefixes, func(prefix string) bool { return strings.ContainsAny(prefix, `*\`) }); i >= 0 {
		return fmt.Sprintf(`the prefix %q is taken literally; name a file or folder with no "*" or backslash, such as docs/api/`, w.Prefixes[i])
	}
	return ""
}

func (w Workspace) covers(relative string) bool {
	return filepath.IsLocal(relative) && slices.ContainsFunc(w.Prefixes, func(prefix string) bool {
		return prefix == "." || relative == prefix || strings.HasPrefix(relative, prefix+"/")
	})
}
