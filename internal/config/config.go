// Package config reads the operator's config file into the settings that each package owns.
package config

import (
	"fmt"
	"path/filepath"
	"reflect"
	"slices"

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
	Tools catalog.Overrides    `yaml:"tools" reload:"true"`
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
