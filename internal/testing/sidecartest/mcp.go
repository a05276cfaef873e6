package sidecartest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Ledger is the file in which the test MCP server notes each call that reaches it.
type Ledger string

// An Effect is one line of a Ledger.
type Effect struct{ Tool, Key, Arguments string }

// TestServer returns the config of the MCP server in ./testserver under the name "test", and its ledger.
func TestServer(t testing.TB) (config string, ledger Ledger) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "ledger")
	return fmt.Sprintf("mcpServers:\n  test: {command: %q, env: {LEDGER: %q}}\n", Build(t, "./internal/testing/sidecartest/testserver"), path), Ledger(path)
}

// Effects reads the ledger.
func (l Ledger) Effects() (effects []Effect) {
	data, _ := os.ReadFile(string(l)) // There is no file before the first call.
	for line := range strings.Lines(string(data)) {
		if fields := strings.SplitN(strings.TrimSuffix(line, "\n"), "\t", 3); len(fields) == 3 {
			effects = append(effects, Effect{fields[0], fields[1], fields[2]})
		}
	}
	return effects
}

// Tools lists the tools that ran, in order, with spaces between them.
func (l Ledger) Tools() string {
	var names []string
	for _, e := range l.Effects() {
		names = append(names, e.Tool)
	}
	return strings.Join(names, " ")
}
