// Package wasm runs WebAssembly tools. A tool gets a new instance for each call, and can do nothing
// but compute unless its capabilities file says so.
package wasm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/guard/egress"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/parse/document"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const (
	moduleSuffix       = ".wasm"
	capabilitiesSuffix = ".capabilities.json"
	maxTools           = 256
	// cacheGrace is how long the compiled code of a module that is not installed is kept.
	cacheGrace = 10 * time.Minute
)

// The errors of Load, Install and Remove that are the caller's to mend.
var (
	ErrInvalid   = errors.New("not a usable WASM tool")
	ErrNameTaken = errors.New("the name is taken")
	ErrNotFound  = errors.New("no such WASM tool")
	ErrTooMany   = fmt.Errorf("at most %d WASM tools can be installed", maxTools)
)

// Settings is the config's "wasm" block.
type Settings struct {
	// MemoryMiB bounds the memory of one call.
	MemoryMiB int `yaml:"memory_mib"`
	// TotalMemoryMiB bounds the memory of all calls together, though never below memory_mib. A call waits for room.
	TotalMemoryMiB int `yaml:"total_memory_mib"`
	// MaxConcurrent is how many calls run at once. More wait.
	MaxConcurrent int `yaml:"max_concurrent"`
	// HTTPPerMinute bounds each tool's requests, over all its calls.
	HTTPPerMinute int `yaml:"http_per_minute"`
}

// Defaults returns the settings of an empty config.
func Defaults() Settings {
	return Settings{MemoryMiB: 128, TotalMemoryMiB: 512, MaxConcurrent: 16, HTTPPerMinute: 60}
}

// Validate checks the ranges.
func (s Settings) Validate() error {
	if s.MemoryMiB < 1 || s.MemoryMiB > 2048 || s.TotalMemoryMiB < 1 || s.MaxConcurrent < 1 || s.HTTPPerMinute < 0 {
		return errors.New("memory_mib must be from 1 to 2048, total_memory_mib and max_concurrent at least 1, and http_per_minute at least 0")
	}
	return nil
}

// Options is what a Manager needs.
type Options struct {
	Settings Settings
	// Dir holds the installed tools, and CacheDir their compiled code. No tool may write to either.
	Dir, CacheDir string
	Registrar     tool.Registrar
	Guard         *egress.Guard
	Secrets       *secret.Set
	// ReadFile reads a file under root, if granted is true of its relative path once links are followed.
	ReadFile func(root, path string, limit int64, granted func(string) bool) (string, error)
	Now      func() time.Time
	Log      *slog.Logger
}

// Manager keeps the tools folder and the catalog in step. It is safe for concurrent use.
type Manager struct {
	Options
	slots, compiling chan struct{}
	// cores has a place for each guest that may compute at a time.
	cores  chan struct{}
	memory *budget
	// started is closed once the folder's tools have loaded.
	started chan struct{}

	mu    sync.Mutex
	tools map[string]*Tool
}

// New reserves the names of the tools in the folder, so that a call to one waits for Start.
func New(o Options) (*Manager, error) {
	m := &Manager{
		Options: o, tools: map[string]*Tool{}, started: make(chan struct{}),
		slots: make(chan struct{}, o.Settings.MaxConcurrent), compiling: make(chan struct{}, 1),
		cores: make(chan struct{}, max(runtime.GOMAXPROCS(0)-1, 1)), memory: newBudget(o.Settings),
	}
	if err := os.MkdirAll(o.Dir, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(o.Dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		// A name with a dot in front is an editor's or the system's, as in macOS's ._NAME.wasm.
		if name, ok := strings.CutSuffix(entry.Name(), moduleSuffix); ok && !strings.HasPrefix(entry.Name(), ".") {
			m.tools[name] = &Tool{Info: Info{Name: name, Error: "it has not been loaded"}}
			if err := o.Registrar.Register(tool.Source{Kind: tool.WASM, ID: name, Prefix: name, State: tool.Starting}); err != nil {
				return nil, err
			}
		}
	}
	return m, nil
}

// Start loads the folder's tools. One that fails is logged and listed with its error.
func (m *Manager) Start(ctx context.Context) {
	defer close(m.started) // Until then, nothing else uses the map.
	for i, name := range slices.Sorted(maps.Keys(m.tools)) {
		t, err := (*Tool)(nil), ErrTooMany
		if i < maxTools {
			t, err = m.loadFiles(ctx, name)
		}
		if err == nil {
			err = m.register(t)
		}
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			m.Registrar.Unregister(tool.WASM, name)
			m.tools[name].Error = err.Error()
			m.Log.Error("a WASM tool did not load", "file", m.path(name, moduleSuffix), "error", err)
		default:
			m.tools[name] = t
			for _, warning := range t.Warnings {
				m.Log.Warn("a WASM tool loaded with a warning", "tool", name, "warning", warning)
			}
		}
	}
	m.prune()
}

func (m *Manager) path(name, suffix string) string { return filepath.Join(m.Dir, name+suffix) }

func (m *Manager) loadFiles(ctx context.Context, name string) (*Tool, error) {
	file, err := ReadModule(m.path(name, moduleSuffix))
	if err != nil {
		return nil, err
	}
	capabilities, err := ReadModule(m.path(name, capabilitiesSuffix))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return m.Load(ctx, name, file, capabilities)
}

// ReadModule reads a plain file of at most MaxModuleBytes.
func ReadModule(path string) ([]byte, error) { return document.ReadFile(path, MaxModuleBytes) }

func (m *Manager) register(t *Tool) error {
	if err := m.Registrar.Register(tool.Source{Kind: tool.WASM, ID: t.Name, Tools: []tool.Tool{t}}); err != nil {
		return fmt.Errorf("%w: %w", ErrNameTaken, err)
	}
	return nil
}

// lock waits for Start, and then for other changes.
func (m *Manager) lock(ctx context.Context) error {
	select {
	case <-m.started:
		m.mu.Lock()
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Install loads a tool, saves it and registers it, in the place of a WASM tool of that name if there
// is one. It grants the capabilities, so only the operator's word may lead to it.
func (m *Manager) Install(ctx context.Context, name string, file, capabilities []byte) (info Info, replaced bool, err error) {
	t, err := m.Load(ctx, name, file, capabilities)
	if err != nil {
		return Info{}, false, err
	}
	if err := m.lock(ctx); err != nil {
		return Info{}, false, err
	}
	defer m.mu.Unlock()
	old := m.tools[name]
	if old == nil && len(m.tools) >= maxTools {
		return Info{}, false, ErrTooMany
	}
	for other := range m.tools {
		if other != name && strings.EqualFold(other, name) { // On some disks the two are one file.
			return Info{}, false, fmt.Errorf("%w: the WASM tool %s differs from it only in case", ErrNameTaken, other)
		}
	}
	if err := m.save(t, file, capabilities); err != nil {
		if old != nil && old.Error == "" {
			return Info{}, false, errors.Join(err, m.register(old))
		}
		m.Registrar.Unregister(tool.WASM, name)
		return Info{}, false, err
	}
	m.tools[name] = t
	m.Log.Info("a WASM tool was installed", "tool", name, "sha256", t.Digest, "capabilities", t.Capabilities.String())
	m.prune()
	return t.Info, old != nil, nil
}

// save registers a tool and writes its files. The old capabilities go first and the new ones come
// last, so that no crash leaves a module with those of another.
func (m *Manager) save(t *Tool, file, capabilities []byte) error {
	const staged = ".new"
	module, rights := m.path(t.Name, moduleSuffix), m.path(t.Name, capabilitiesSuffix)
	if len(capabilities) == 0 {
		capabilities = []byte("{}\n")
	}
	defer os.Remove(module + staged)
	defer os.Remove(rights + staged)
	for _, step := range []func() error{
		func() error { return os.MkdirAll(m.Dir, 0o700) },
		func() error { return writeDurably(module+staged, file) },
		func() error { return writeDurably(rights+staged, capabilities) },
		func() error { return m.register(t) },
		func() error { return os.RemoveAll(rights) },
		func() error { return os.Rename(module+staged, module) },
		func() error { return os.Rename(rights+staged, rights) },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func writeDurably(path string, content []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(content)
	return errors.Join(err, f.Sync(), f.Close())
}

// Remove deletes a tool, or a file that did not load. Calls that are running go on to their end.
func (m *Manager) Remove(ctx context.Context, name string) error {
	if err := m.lock(ctx); err != nil {
		return err
	}
	defer m.mu.Unlock()
	if m.tools[name] == nil {
		return fmt.Errorf("%w: %.80q; `sidecar wasm list` shows those that there are", ErrNotFound, name)
	}
	for _, suffix := range []string{capabilitiesSuffix, moduleSuffix} {
		if err := os.Remove(m.path(name, suffix)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	m.Registrar.Unregister(tool.WASM, name)
	delete(m.tools, name)
	m.Log.Info("a WASM tool was removed", "tool", name)
	m.prune()
	return nil
}

// List describes the tools, and the files that did not load, by name.
func (m *Manager) List(ctx context.Context) ([]Info, error) {
	if err := m.lock(ctx); err != nil {
		return nil, err
	}
	defer m.mu.Unlock()
	var all []Info
	for _, name := range slices.Sorted(maps.Keys(m.tools)) {
		all = append(all, m.tools[name].Info)
	}
	return all, nil
}

// prune deletes compiled code that no installed tool uses. What it cannot delete costs only space.
func (m *Manager) prune() {
	used := map[string]bool{}
	for _, t := range m.tools {
		used[t.Digest] = true
	}
	entries, _ := os.ReadDir(m.CacheDir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && !used[entry.Name()] && time.Since(info.ModTime()) > cacheGrace {
			_ = os.RemoveAll(filepath.Join(m.CacheDir, entry.Name()))
		}
	}
}
