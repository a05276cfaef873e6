package mcp

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/joho/godotenv"

	"github.com/toolsidecar/toolsidecar/internal/guard/configured"
	"github.com/toolsidecar/toolsidecar/internal/parse/document"
	"github.com/toolsidecar/toolsidecar/internal/parse/variable"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tools/mcp/login"
)

// Servers is the config's "mcpServers" block, by name.
type Servers map[string]Server

// Server says how to reach one MCP server, in the words that MCP clients use.
type Server struct {
	Type    string            `yaml:"type"`
	Command string            `yaml:"command"`
	Args    []string          `yaml:"args"`
	Env     map[string]string `yaml:"env"`
	// EnvFile holds more variables, as lines of NAME=VALUE. Those in env beat them.
	EnvFile string            `yaml:"envFile"`
	Cwd     string            `yaml:"cwd"`
	URL     string            `yaml:"url"`
	Headers map[string]string `yaml:"headers"`
	OAuth   login.Settings    `yaml:"oauth"`
	// Timeout bounds each call, and StartupTimeout the time until the server has listed its tools.
	Timeout        Seconds `yaml:"timeout"`
	StartupTimeout Seconds `yaml:"startup_timeout"`
	// Disabled, or Enabled set to false, leaves the server out.
	Disabled bool  `yaml:"disabled"`
	Enabled  *bool `yaml:"enabled"`
	// IncludeTools, if given, holds patterns of the only tools to offer, by the server's own names.
	IncludeTools []string `yaml:"includeTools"`
	// ExcludeTools holds patterns of tools to leave out, whatever includeTools says.
	ExcludeTools []string `yaml:"excludeTools"`

	// fault says why the entry cannot be used.
	fault error
}

const (
	defaultStartup = 30 * time.Second
	// defaultHang is how long a server on stdio may stay silent after a call was given up.
	defaultHang = 10 * time.Second
)

// Validate refuses a server that cannot be reached in exactly one way.
func (s Server) Validate() error {
	types := []string{"", "stdio", "http", "sse"}
	switch {
	case s.off():
		return nil
	case !slices.Contains(types, s.Type):
		return fmt.Errorf("type: want stdio, http or sse, not %q", s.Type)
	case (s.Command == "") == (s.URL == ""):
		return errors.New("give either command or url")
	}
	return nil
}

// Unusable implements document.Separable: a mistake in an entry takes only that server down.
func (s *Server) Unusable(why error) { s.fault = why }

func (s Server) off() bool { return s.Disabled || s.Enabled != nil && !*s.Enabled }

// offers reports whether the config leaves on a tool that goes by these names.
func (s Server) offers(names ...string) bool {
	matches := func(patterns []string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return tool.MatchAny(patterns, name) })
	}
	return !matches(s.ExcludeTools) && (s.IncludeTools == nil || matches(s.IncludeTools))
}

// Seconds is a duration that may also be written as a bare number of seconds.
type Seconds struct {
	time.Duration
	bare bool
}

// UnmarshalText reads "30s" or "30".
func (s *Seconds) UnmarshalText(text []byte) (err error) {
	n, err := strconv.ParseFloat(string(text), 64)
	if s.bare = err == nil; s.bare {
		s.Duration = time.Duration(min(n, 1e9) * float64(time.Second))
	} else if s.Duration, err = document.ParseDuration(string(text)); err != nil {
		return fmt.Errorf("want a number of seconds, or a duration such as 30s, not %q", text)
	}
	if s.Duration < 0 {
		return fmt.Errorf("want a time that is not negative, not %q", text)
	}
	return nil
}

// Warning points out a number that may have been meant as milliseconds.
func (s Seconds) Warning() string {
	if !s.bare || s.Duration < 1000*time.Second {
		return ""
	}
	return fmt.Sprintf("%.0f is read as seconds (%v); if milliseconds were meant, write %.0fms", s.Seconds(), s.Duration, s.Seconds())
}

var credentialHeader = regexp.MustCompile(`(?i)auth|token|key|secret|cookie`)

// expand fills in a leading ~/, ${VAR}, ${VAR:-default}, and VS Code's ${env:VAR}, ${workspaceFolder} and their like.
// A header that names a session's credential is left out if there are no credentials.
func (s Server) expand(workspace string, credentials tool.Credentials, addSecret func(...string)) (_ Server, err error) {
	var filled []string
	lookUp := func(name string) (string, error) {
		switch name {
		case "workspaceFolder":
			return workspace, nil
		case "workspaceFolderBasename":
			return filepath.Base(workspace), nil
		case "/", "pathSeparator":
			return "/", nil
		case "userHome":
			return os.Getenv("HOME"), nil
		}
		if strings.HasPrefix(name, sessionPrefix) {
			return "", fmt.Errorf("its config has ${%s}, which may stand only in the headers of a server with a url", name)
		}
		found, err := variable.FromEnvironment(name)
		if err != nil {
			return "", fmt.Errorf("its config needs ${%s}, which is not set in the sidecar's environment", name)
		}
		if !strings.HasSuffix(name, ":-"+found) {
			filled = append(filled, found)
		}
		return found, nil
	}
	fill := func(text string) string {
		if text == "~" || strings.HasPrefix(text, "~/") {
			text = "${userHome}" + text[1:]
		}
		expanded, failure := variable.Expand(text, lookUp)
		err = cmp.Or(err, failure)
		return expanded
	}
	s.Command, s.Cwd, s.URL, s.EnvFile = fill(s.Command), fill(s.Cwd), fill(s.URL), fill(s.EnvFile)
	if s.usesOAuth() {
		s.OAuth.ClientID, s.OAuth.ClientSecret = fill(s.OAuth.ClientID), fill(s.OAuth.ClientSecret)
	}
	s.Args, s.Env, s.Headers = slices.Clone(s.Args), maps.Clone(s.Env), maps.Clone(s.Headers)
	for i, arg := range s.Args {
		s.Args[i] = fill(arg)
	}
	for name, value := range s.Env {
		s.Env[name] = fill(value)
	}
	for name, value := range s.Headers {
		filled = nil
		personal := false
		expanded, failure := variable.Expand(value, func(reference string) (string, error) {
			if credential, ok := strings.CutPrefix(reference, sessionPrefix); ok && s.URL != "" {
				personal = true
				return strings.TrimSpace(credentials[credential]), nil
			}
			return lookUp(reference)
		})
		s.Headers[name], err = expanded, cmp.Or(err, failure)
		if personal && credentials == nil {
			delete(s.Headers, name)
		}
		if credentialHeader.MatchString(name) {
			addSecret(filled...)
		}
	}
	err = cmp.Or(err, s.readEnvFile(workspace))
	addSecret(s.credentials()...)
	return s, err
}

// credentials lists what must be redacted of an entry whose variables are filled in.
func (s Server) credentials() []string {
	found := slices.Concat(configured.InArguments(s.Args), configured.Credentials("", s.URL), configured.Credentials("client_secret", s.OAuth.ClientSecret))
	for _, values := range []map[string]string{s.Env, s.Headers} {
		for name, value := range values {
			found = append(found, configured.Credentials(name, value)...)
		}
	}
	return found
}

func (s *Server) readEnvFile(workspace string) error {
	if s.EnvFile == "" {
		return nil
	}
	path := s.EnvFile
	if !filepath.IsAbs(path) {
		path = filepath.Join(workspace, path)
	}
	data, err := document.ReadFile(path, document.MaxBytes)
	if err != nil {
		return fmt.Errorf("its envFile cannot be read: %w", err)
	}
	env, err := godotenv.UnmarshalBytes(text.DecodeBOM(data))
	if err != nil {
		return fmt.Errorf("its envFile %s is not lines of NAME=VALUE", path) // The library's words quote the file.
	}
	maps.Copy(env, s.Env)
	s.Env = env
	return nil
}
