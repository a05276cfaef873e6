package build

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Erase removes the builds of a subject and those that its calls worked on: their records, events and folders.
func (b *Builder) Erase(subject tool.Subject, calls []tool.ExecutionID) error {
	theirs, runs := map[string]bool{}, map[tool.ExecutionID]string{}
	for _, id := range b.Runs() {
		if events, _ := b.Events(id); len(events) > 0 {
			runs[id] = events[0].GetStarted().GetBuildId()
			theirs[runs[id]] = theirs[runs[id]] || slices.Contains(calls, id)
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	var errs []error
	for _, r := range b.records() {
		theirs[r.ID] = theirs[r.ID] || subject.Has(r.Session, r.Principal)
	}
	for id := range theirs {
		if !theirs[id] || !idPattern.MatchString(id) {
			continue
		}
		for _, parent := range []string{b.o.BuildDir, b.o.OutputDir} {
			if parent != "" {
				errs = append(errs, sandbox.RemoveAll(filepath.Join(parent, id)))
			}
		}
		errs = append(errs, os.RemoveAll(filepath.Join(b.o.Dir, id+".json")))
	}
	for run, id := range runs {
		if theirs[id] {
			errs = append(errs, os.Remove(b.eventsPath(run)))
		}
	}
	b.finished = nil
	return errors.Join(errs...)
}
