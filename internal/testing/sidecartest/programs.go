package sidecartest

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// Root is the root of the repository.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..")
}

// Skip skips a test that needs something which this machine lacks. With CI=true it fails instead.
func Skip(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("CI must run every test: "+format, args...)
	}
	t.Skipf(format, args...)
}

// NotQuick leaves a test out of `make quick`, which runs with -short.
func NotQuick(t testing.TB, why string) {
	t.Helper()
	if testing.Short() {
		t.Skip("left to `make test`, since it " + why)
	}
}

// Program returns the path of a program that `make test` installs or that is on the PATH, or skips.
// `make quick` skips for any program but go.
func Program(t testing.TB, name string) string {
	t.Helper()
	if name != "go" {
		NotQuick(t, "needs "+name)
	}
	for _, dir := range []string{"bin", "node/node_modules/.bin", "venv/bin"} {
		if path, err := exec.LookPath(filepath.Join(Root(), ".tools", dir, name)); err == nil {
			return path
		}
	}
	path, err := exec.LookPath(name)
	if err != nil {
		Skip(t, "%s is not installed", name)
	}
	return path
}

var builds sync.Map

// Build compiles a command of this module, once for each test process, and returns its path. The
// result stays under bin/, where the go command finds it up to date the next time.
func Build(t testing.TB, pkg string, flags ...string) string {
	t.Helper()
	id := sha256.Sum256([]byte(pkg + strings.Join(flags, " ")))
	path := filepath.Join(Root(), "bin", "test", fmt.Sprintf("%x", id[:4]), filepath.Base(pkg))
	build, _ := builds.LoadOrStore(path, sync.OnceValue(func() error { return compile(pkg, path, flags) }))
	Must(t, build.(func() error)())
	return path
}

// compile holds a lock, so that of the test processes that need one program only the first links it.
func compile(pkg, path string, flags []string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	// Debug information doubles the time to link, and git's stamp makes each commit link anew.
	args := slices.Concat([]string{"build", "-o", path, "-ldflags=-s -w", "-buildvcs=false"}, flags, []string{pkg})
	cmd := exec.Command("go", args...) //nolint:noctx // Shared by tests.
	cmd.Dir, cmd.Env = Root(), slices.Concat(startEnv, []string{"CGO_ENABLED=0"})
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build %s: %w\n%s", pkg, err, out)
	}
	return nil
}

// startEnv is the environment before any test changed it.
var startEnv = os.Environ()

// Binary returns the path of the real sidecar binary.
func Binary(t testing.TB) string {
	t.Helper()
	return Build(t, "./cmd/sidecar")
}
