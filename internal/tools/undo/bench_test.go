package undo_test

import (
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	history "github.com/toolsidecar/toolsidecar/internal/tools/undo"
)

// BenchmarkWalks times a command's two walks, and a file tool's look, beside 50,000 unchanged files.
func BenchmarkWalks(b *testing.B) {
	git, workspace := st.Program(b, "git"), b.TempDir()
	for i := range 50_000 {
		dir := filepath.Join(workspace, fmt.Sprint(i/1000), fmt.Sprint(i/20))
		st.Must(b, os.MkdirAll(dir, 0o755))
		st.Must(b, os.WriteFile(filepath.Join(dir, fmt.Sprint(i)), fmt.Append(nil, i%5000), 0o644))
	}
	byUser(b, workspace, "git init -q; git add -A; git -c gc.auto=0 commit -qm x; git repack -qd; sleep 1; git status")
	h, err := history.Open(history.Options{Settings: history.Defaults(), Workspace: workspace, Dir: b.TempDir(), Log: slog.Default()})
	st.Must(b, err)
	defer h.Close()
	call, took := &tool.Call{Request: tool.Request{Root: workspace}}, map[string][]time.Duration{}
	timed := func(name string, f func()) {
		start := time.Now()
		f()
		took[name] = append(took[name], time.Since(start))
	}
	none := func() bool { return false }
	timed("first", func() { h.Watch(call, "", nil).End(none) })
	for b.Loop() {
		var c *history.Command
		timed("git", func() { st.Must(b, exec.CommandContext(b.Context(), git, "-C", workspace, "status").Run()) })
		timed("before", func() { c = h.Watch(call, "", nil) })
		timed("after", func() { c.End(none) })
		timed("edit", func() { _, _ = h.Edit(call, []string{workspace + "/0/0/0"}, func() error { return nil }) })
	}
	median := func(name string) float64 {
		return slices.Sorted(slices.Values(took[name]))[len(took[name])/2].Seconds()
	}
	b.ReportMetric(median("first"), "first-s")
	b.ReportMetric(median("git")*1e3, "git-ms")
	b.ReportMetric(median("before")/median("git"), "before/git")
	b.ReportMetric(median("after")/median("git"), "after/git")
	b.ReportMetric(median("edit")*1e6, "edit-µs")
}
