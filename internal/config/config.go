// Package config reads the operator's config file into the settings that each package owns.
package config

import (
	"fmt"
	"path/filepath"

	"github.com/toolsidecar/toolsidecar/internal/catalog"
	"github.com/toolsidecar/toolsidecar/internal/document"
	"github.com/toolsidecar/toolsidecar/internal/egress"
	"github.com/toolsidecar/toolsidecar/internal/interceptor"
	"github.com/toolsidecar/toolsidecar/internal/secret"
	"github.com/toolsidecar/toolsidecar/internal/store"
)

// Config is the whole file. Every key is optional.
type Config struct {
	// Path is the absolute path of the file, or empty if there is none.
	Path string `yaml:"-"`
	// SchemaURL is for editors.
	SchemaURL string `yaml:"$schema"`

	Chain interceptor.Settings `yaml:",inline"`
	Tools catalog.Overrides    `yaml:"tools"`
	Store store.Settings       `yaml:"store"`

	Egress  egress.Settings `yaml:"egress"`
	Secrets secret.Settings `yaml:"secrets"`
}

// Load reads the file at path. An empty path gives the defaults.
func Load(path string) (c *Config, warnings []string, err error) {
	c = &Config{
		Chain: interceptor.Defaults(),
		Store: store.Defaults(),
	}
	if path == "" {
		return c, nil, nil
	}
	if c.Path, err = filepath.Abs(path); err == nil {
		warnings, err = document.Load(path, c)
	}
	if err != nil {
		return nil, warnings, fmt.Errorf("config: %w", err)
	}
	return c, warnings, nil
}
