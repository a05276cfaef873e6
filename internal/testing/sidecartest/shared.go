package sidecartest

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/store"
)

// This file holds what the sidecars of one test process share, since it is half of what a start costs.

// ballast keeps the collector as quiet as it is in the real binary.
var ballast = make([]byte, 24<<20) //nolint:unused // It only has to be live.

// emptyStore is the SQLite file of a store that has just been made. Its copies have one digest key.
var emptyStore = sync.OnceValues(func() ([]byte, error) {
	dir, err := os.MkdirTemp("", "store")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "empty.db")
	s, err := store.Open(context.Background(), store.Options{Settings: store.Defaults(), Path: path, Now: time.Now, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	if err := s.Close(); err != nil {
		return nil, err
	}
	return os.ReadFile(path)
})

var probes sync.Map

// probeOnce tries each mode of the sandbox once.
func probeOnce(mode sandbox.Tier, _ string) sandbox.Status {
	probe, _ := probes.LoadOrStore(mode, sync.OnceValue(func() sandbox.Status { return sandbox.Probe(mode, "") }))
	return probe.(func() sandbox.Status)()
}
