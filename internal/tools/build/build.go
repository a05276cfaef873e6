// Package build turns a description, or a project, into software that the sidecar itself has built
// and tested, and a WASM tool into a registered one.
package build

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/guard/egress"
	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/parse/envelope"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/build/llm"
	"github.com/toolsidecar/toolsidecar/internal/tools/wasm"
)

// Settings is the config's "builder" block.
type Settings struct {
	Model llm.Settings `yaml:",inline"`
	// BuildDir holds a folder for each build. Empty means "builds" in the state folder.
	BuildDir string `yaml:"build_dir"`
	// OutputDir, if set, gets a copy of each artifact.
	OutputDir string `yaml:"output_dir"`
	// MaxIterations counts the model's turns, and MaxCalls its tool calls.
	MaxIterations int           `yaml:"max_iterations"`
	MaxCalls      int           `yaml:"max_calls"`
	Timeout       time.Duration `yaml:"timeout"`
	MaxConcurrent int           `yaml:"max_concurrent"`
	// MaxContextBytes bounds the turns that the model is sent again.
	MaxContextBytes  int  `yaml:"max_context_bytes"`
	CleanupOnFailure bool `yaml:"cleanup_on_failure"`
	ValidateWASM     bool `yaml:"validate_wasm"`
	RunTests         bool `yaml:"run_tests"`
	AutoRegister     bool `yaml:"auto_register"`
	// Registries are hosts that the fetch of dependencies needs beyond those the toolchains name.
	Registries egress.Hosts `yaml:"registries"`
}

// Defaults returns the settings of an empty config.
func Defaults() Settings {
	return Settings{
		MaxIterations: 10, MaxCalls: 200, Timeout: 10 * time.Minute, MaxConcurrent: 2, MaxContextBytes: 200 << 10,
		ValidateWASM: true, RunTests: true, AutoRegister: true,
	}
}

// Validate checks the ranges.
func (s Settings) Validate() error {
	switch {
	case s.MaxIterations < 1 || s.MaxCalls < 1 || s.MaxConcurrent < 1:
		return errors.New("max_iterations, max_calls and max_concurrent must be at least 1")
	case s.Timeout <= 0:
		return errors.New("timeout must be more than 0s")
	case s.MaxContextBytes < 8<<10:
		return fmt.Errorf("max_context_bytes must be at least %d", 8<<10)
	}
	return s.Model.Check()
}

// Options is what a Builder needs.
type Options struct {
	Settings
	// Dir is where builds are recorded. No tool may reach it.
	Dir     string
	Sandbox *sandbox.Sandbox
	WASM    *wasm.Manager
	// Tools lists the tools in a session's scope, and Sources where all tools come from.
	Tools   func(*tool.Session) []*tool.Spec
	Sources func() []tool.Source
	// Secrets gives the names of the configured secrets, with the hosts of each.
	Secrets func() map[string]egress.Hosts
	// ParseCalls finds the calls in the text of a reply, and returns the text that remains.
	ParseCalls func(context.Context, *tool.Session, string) ([]envelope.Entry, string)
	Redact     func(text string, extra ...string) string
	Now        func() time.Time
}

// Builder is the tool build_software. It is safe for concurrent use.
type Builder struct {
	o     Options
	slots chan struct{}

	mu sync.Mutex
	// feeds has the running builds by their calls' execution ids, and busy their build ids.
	feeds map[tool.ExecutionID]*feed
	busy  map[string]bool
	// watchers are the streams whose builds may be yet to start.
	watchers map[*watcher]struct{}
	// finished has each principal's builds that have succeeded, the oldest first. It is nil until it is needed.
	finished map[string][]string
}

// New touches no file.
func New(o Options) *Builder {
	if o.BuildDir == "" {
		o.BuildDir = filepath.Join(filepath.Dir(o.Dir), "builds")
	}
	o.BuildDir = o.Sandbox.Path(o.BuildDir)
	if o.OutputDir != "" {
		o.OutputDir = o.Sandbox.Path(o.OutputDir)
	}
	return &Builder{
		o: o, slots: make(chan struct{}, o.MaxConcurrent),
		feeds: map[tool.ExecutionID]*feed{}, busy: map[string]bool{}, watchers: map[*watcher]struct{}{},
	}
}
