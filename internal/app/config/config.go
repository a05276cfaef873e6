// Package config reads the operator's config file into the settings that each package owns.
package config

import (
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/catalog"
	"github.com/toolsidecar/toolsidecar/internal/guard/egress"
	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/interceptor"
	"github.com/toolsidecar/toolsidecar/internal/parse/document"
	"github.com/toolsidecar/toolsidecar/internal/store"
	"github.com/toolsidecar/toolsidecar/internal/store/statedir"
	"github.com/toolsidecar/toolsidecar/internal/tools/apis"
	"github.com/toolsidecar/toolsidecar/internal/tools/build"
	"github.com/toolsidecar/toolsidecar/internal/tools/mcp"
	"github.com/toolsidecar/toolsidecar/internal/tools/script"
	"github.com/toolsidecar/toolsidecar/internal/tools/undo"
	"github.com/toolsidecar/toolsidecar/internal/tools/wasm"
)

// Config is the whole file. Every key is optional.
type Config struct {
	// Path is the absolute path of the file, or empty if there is none.
	Path string `yaml:"-"`
	// LoginState, if set, is the state folder whose logins are used in place of the sidecar's own.
	LoginState statedir.Dir `yaml:"-"`
	// SchemaURL is for editors.
	SchemaURL string `yaml:"$schema"`

	MCPServers mcp.Servers `yaml:"mcpServers"`
	// Servers is VS Code's name for the same block. Load moves it into MCPServers.
	Servers mcp.Servers `yaml:"servers"`

	APIs apis.Settings `yaml:"apis"`

	Chain interceptor.Settings `yaml:",inline"`
	Tools catalog.Overrides    `yaml:"tools" reload:"true"`
	Store store.Settings       `yaml:"store"`

	Egress  egress.Settings  `yaml:"egress" reload:"true"`
	Redact  secret.Redaction `yaml:"redact" reload:"true"`
	Secrets secret.Settings  `yaml:"secrets" reload:"true"`

	Sandbox sandbox.Settings `yaml:"sandbox"`
	Undo    undo.Settings    `yaml:"undo"`
	Builder build.Settings   `yaml:"builder"`
	WASM    wasm.Settings    `yaml:"wasm"`
	Scripts script.Settings  `yaml:"scripts" reload:"true"`

	gemini gemini
	// foreignFile says that the servers stood where only another client's file has them.
	foreignFile bool
}

// Defaults returns the config of an empty file.
func Defaults() *Config {
	return &Config{
		MCPServers: mcp.Servers{},
		Chain:      interceptor.Defaults(),
		Store:      store.Defaults(),
		Redact:     secret.Redaction{Patterns: true},
		Sandbox:    sandbox.Defaults(),
		Undo:       undo.Defaults(),
		Builder:    build.Defaults(),
		WASM:       wasm.Defaults(),
		Scripts:    script.Defaults(),
	}
}

// Load reads the file at path. An empty path gives the defaults.
func Load(path string) (c *Config, warnings []string, err error) {
	c = Defaults()
	if path == "" {
		return c, nil, nil
	}
	if c.Path, err = filepath.Abs(path); err == nil {
		warnings, err = document.Load(path, c)
	}
	if err != nil {
		return nil, warnings, fmt.Errorf("config: %w", err)
	}
	for name, server := range c.Servers {
		if _, twice := c.MCPServers[name]; twice {
			return nil, warnings, fmt.Errorf("config: %s: the server %q stands under both mcpServers and servers; keep one", path, name)
		}
		c.MCPServers[name] = server
	}
	c.Servers = nil
	if err := c.applyGemini(); err != nil {
		return nil, warnings, fmt.Errorf("config: %s: %w", path, err)
	}
	return c, warnings, nil
}

// ForeignKey lets the file of an MCP client load as it is. Those clients write their keys in camel
// case, so a misspelt key of ours is still an error.
func (c *Config) ForeignKey(key string, nearMiss bool) bool {
	known := []string{"inputs", "preferences", "projects", "theme", "locale", "scale", "features", "extensions"}
	return slices.Contains(known, key) || !nearMiss && (c.foreignFile || key != strings.ToLower(key))
}

// NeedRestart lists the top-level keys that differ in next and that a reload does not take up.
func (c *Config) NeedRestart(next *Config) (keys []string) {
	live := document.Fields(reflect.TypeFor[interceptor.Settings]())
	for key, field := range document.Fields(reflect.TypeFor[Config]()) {
		value := func(c *Config) any { return reflect.ValueOf(c).Elem().FieldByIndex(field.Index).Interface() }
		if _, ok := live[key]; !ok && field.Tag.Get("reload") == "" && !reflect.DeepEqual(value(c), value(next)) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}
