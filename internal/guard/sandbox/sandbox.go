// Package sandbox runs commands so that they touch only what the operator allows, and tells the file
// tools the same rules.
package sandbox

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"github.com/toolsidecar/toolsidecar/internal/guard/egress"
)

// Options is what a Sandbox needs.
type Options struct {
	Settings
	// Workspace is an absolute path with no symbolic link in it.
	Workspace string
	// Dir is where the private HOME and the temp folders are kept. One Sandbox uses it at a time.
	Dir string
	// Hidden are the sidecar's own files. No grant opens them.
	Hidden []string
	// Config is the path of the config, if there is one. It is read-only, and hidden while it holds a secret.
	Config string
	// HiddenLater, if set, gives more of them, which a reload may change.
	HiddenLater func() []string
	Guard       *egress.Guard
	// Redact masks the sidecar's secrets. A variable that holds one is given to no command.
	Redact func(string) string
	Log    *slog.Logger
	// Probe finds the tier. Nil means this package's Probe.
	Probe func(mode Tier, dir string) Status
}

// Sandbox is safe for concurrent use.
type Sandbox struct {
	indexes gitIndexes

	o Options
	// userHome is the user's own home folder, and home the commands'.
	userHome, home string
	status         func() Status
	fixed          func() *fixedRules
	makeHome       func() (gitIgnore string, err error)
	seedCargo      func()
	maven          func() mavenSettings
	// environments has that of confined commands (true) and that of the others.
	environments map[bool]func() environment

	mu     sync.Mutex
	spaces map[spaceKey]*space
	scans  map[string]*scan
	closed bool
}

// New starts nothing. The tier is probed when it is first needed.
func New(o Options) (*Sandbox, error) {
	o.Dir = RealPath(o.Dir)
	if o.Probe == nil {
		o.Probe = Probe
	}
	s := &Sandbox{o: o, spaces: map[spaceKey]*space{}, scans: map[string]*scan{}}
	s.indexes.configName = filepath.Base(RealPath(o.Config))
	if home, err := os.UserHomeDir(); err == nil {
		s.userHome = home
	}
	s.home = filepath.Join(o.Dir, "home-"+shortHash(o.Workspace))
	s.status = sync.OnceValue(func() Status { return o.Probe(o.Mode, o.Dir) })
	s.fixed = sync.OnceValue(s.findFixedRules)
	s.makeHome = sync.OnceValues(s.furnishHome)
	s.environments = map[bool]func() environment{}
	for _, confined := range []bool{false, true} {
		s.environments[confined] = sync.OnceValue(func() environment { return s.environment(confined) })
	}
	s.seedCargo = sync.OnceFunc(s.linkCrates)
	s.maven = sync.OnceValue(s.readMavenSettings)
	if err := RemoveAll(s.tempBase()); err != nil { // A crash leaves these behind.
		o.Log.Warn("old temp folders of commands cannot be removed", "error", err)
	}
	if err := os.MkdirAll(s.tempBase(), 0o700); err != nil {
		return nil, fmt.Errorf("sandbox: %w", err)
	}
	return s, nil
}

// Status gives the tier in force.
func (s *Sandbox) Status() Status { return s.status() }

// Path resolves a path of the config: absolute, from "~", or relative to the workspace.
func (s *Sandbox) Path(path string) string { return RealPath(s.absolute(s.o.Workspace, path)) }

func (s *Sandbox) tempBase() string { return filepath.Join(s.o.Dir, "tmp") }

// CloseSession ends a session's processes, waits for them, and removes its temp folder.
func (s *Sandbox) CloseSession(id string) {
	s.closeSpaces(func(key spaceKey) bool { return key.session == id })
}

// CloseRoot is CloseSession for the commands that were given this root, in any session.
func (s *Sandbox) CloseRoot(root string) {
	s.closeSpaces(func(key spaceKey) bool { return key.root == root })
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.scans, root)
	_ = os.Remove(s.memoryFile(root)) // If it stays, it protects only what exists.
}

// Close ends every process, and refuses new ones.
func (s *Sandbox) Close() error {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.closeSpaces(func(spaceKey) bool { return true })
	return nil
}

func (s *Sandbox) closeSpaces(pick func(spaceKey) bool) {
	var closing sync.WaitGroup
	s.mu.Lock()
	for key, sp := range s.spaces {
		if pick(key) {
			delete(s.spaces, key)
			closing.Go(sp.close)
		}
	}
	s.mu.Unlock()
	closing.Wait()
}

// RemoveAll removes a folder that commands wrote to, even if they left parts of it read-only.
func RemoveAll(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	if root, err := os.OpenRoot(dir); err == nil {
		defer root.Close()
		_ = fs.WalkDir(root.FS(), ".", func(path string, entry fs.DirEntry, _ error) error {
			if entry != nil && entry.IsDir() {
				_ = root.Chmod(path, 0o700) // RemoveAll reports what is left.
			}
			return nil
		})
	}
	return os.RemoveAll(dir)
}

func shortHash(s string) string {
	sum := sha256.Sum256([]byte(s))
	return hex.EncodeToString(sum[:8])
}
