package sidecartest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// RustPath returns a PATH whose cargo builds for wasm32-unknown-unknown, or skips. It prefers the
// toolchain that `make rust-wasm` installs.
func RustPath(t testing.TB) string {
	t.Helper()
	NotQuick(t, "needs Rust")
	path := os.Getenv("PATH")
	if dir, err := filepath.EvalSymlinks(filepath.Join(Root(), ".tools", "rust", "bin")); err == nil {
		path = dir + string(filepath.ListSeparator) + path
	}
	cmd := exec.CommandContext(t.Context(), "sh", "-c", "rustc --print target-libdir --target wasm32-unknown-unknown")
	cmd.Env = append(os.Environ(), "PATH="+path)
	library, err := cmd.Output()
	if err == nil {
		_, err = os.Stat(strings.TrimSpace(string(library)))
	}
	if err != nil {
		Skip(t, "Rust's target wasm32-unknown-unknown is not installed; run `rustup target add wasm32-unknown-unknown` or `make rust-wasm`")
	}
	return path
}
