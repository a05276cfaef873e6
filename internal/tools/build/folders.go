package build

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// maxOpenBuilds is how many builds a command can read without naming them. Each costs every command a mount.
const maxOpenBuilds = 8

// Folders lists the folders that a command may read, so that run_command works: those of its principal's newest
// builds that succeeded, and of any older one whose id is in the line. A build's own commands get none.
func (b *Builder) Folders(call *tool.Call, line string) (folders []string) {
	if sandbox.Within(b.o.BuildDir, call.Root) && idPattern.MatchString(filepath.Base(call.Root)) {
		return nil
	}
	b.mu.Lock()
	ids := slices.Clone(b.finishedBuilds()[call.Session.Principal])
	b.mu.Unlock()
	for i, id := range ids {
		if i < len(ids)-maxOpenBuilds && !strings.Contains(line, id) {
			continue
		}
		for _, parent := range []string{b.o.BuildDir, b.o.OutputDir} {
			if dir := filepath.Join(parent, id); parent != "" && isFolder(dir) && sandbox.RealPath(dir) == dir {
				folders = append(folders, dir)
			}
		}
	}
	return folders
}

// finishedBuilds needs the lock.
func (b *Builder) finishedBuilds() map[string][]string {
	if b.finished != nil {
		return b.finished
	}
	records := slices.DeleteFunc(b.records(), func(r record) bool { return r.Finished.IsZero() })
	slices.SortFunc(records, func(a, b record) int { return a.Finished.Compare(b.Finished) })
	b.finished = map[string][]string{}
	for _, r := range records {
		b.finished[r.Principal] = append(b.finished[r.Principal], r.ID)
	}
	return b.finished
}

// finish opens the build's folder to its principal.
func (b *Builder) finish(r *record) {
	r.Finished = b.o.Now()
	b.mu.Lock()
	defer b.mu.Unlock()
	all := b.finishedBuilds()
	all[r.Principal] = append(slices.DeleteFunc(all[r.Principal], func(id string) bool { return id == r.ID }), r.ID)
}
