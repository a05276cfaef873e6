package undo

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// The errors of a request that cannot be met.
var (
	ErrInvalid = errors.New("name a call by execution_id, a turn by session_id and turn_id, or a session by session_id")
	ErrNothing = errors.New("there is nothing to undo")
)

// maxListedBytes bounds each list of a response, so that it stays under gRPC's default of 4 MiB.
const maxListedBytes = 1536 << 10

// Undo takes back what the calls that the request names have changed. Of a command that still runs, it takes back
// what that has changed so far. Once it has begun to write it does not heed ctx.
func (h *History) Undo(ctx context.Context, request *pb.UndoCallRequest) (*pb.UndoCallResponse, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.open) > 0 {
		h.walk(time.Now())
		defer h.save()
	}
	undone := h.undone()
	chosen, err := h.choose(request, undone)
	if err != nil {
		return nil, err
	}
	var paths []string
	var ids []tool.ExecutionID
	for _, r := range chosen {
		ids = append(ids, r.ID)
		for _, c := range r.Changes {
			paths = append(paths, c.Path)
		}
	}
	// Looking may need room, which must not be made by dropping what is about to be restored.
	h.restoring = chosen
	defer func() { h.restoring = nil }()
	if slices.ContainsFunc(paths, isGitObject) {
		h.walk(time.Now())
	}
	h.attribute(h.observe(differencesAt(&h.o, h.index, paths), nil))
	p := h.plan(chosen, undone)
	response := &pb.UndoCallResponse{Restored: listed(p.paths()), Conflicts: listed(p.conflicts)}
	if request.GetDryRun() || ctx.Err() != nil {
		return response, ctx.Err()
	}
	c := &Command{Caller: Caller{ID: newID()}, Paths: append(p.paths(), "."), IsUndo: true}
	h.begin(c)
	if err := h.restore(p); err != nil {
		h.endEdit(c, nil)
		return nil, fmt.Errorf("the undo %s is not complete, and can be repeated: %w", c.ID, err)
	}
	h.endEdit(c, slices.Compact(ids))
	h.o.Log.InfoContext(ctx, "changes to the workspace were undone", "execution_id", c.ID, "restored", len(p.targets), "conflicts", len(p.conflicts))
	response.ExecutionId = string(c.ID)
	return response, nil
}

func listed(paths []string) (valid []string) {
	size := 0
	for i, name := range paths {
		if size += len(name) + 4; size > maxListedBytes {
			return append(valid, fmt.Sprintf("[and %d more]", len(paths)-i))
		}
		valid = append(valid, text.Valid(name))
	}
	return valid
}

// undone gives the records that an undo has taken back, unless that was itself undone.
func (h *History) undone() map[*record]bool {
	ids, records := map[tool.ExecutionID]bool{}, map[*record]bool{}
	for _, r := range slices.Backward(h.records) {
		if records[r] = ids[r.ID]; !records[r] {
			for _, id := range r.Undoes {
				ids[id] = true
			}
		}
	}
	return records
}

// choose gives the records that a request names, the newest first.
func (h *History) choose(request *pb.UndoCallRequest, undone map[*record]bool) (chosen []*record, _ error) {
	id, session, turn := tool.ExecutionID(request.GetExecutionId()), request.GetSessionId(), request.GetTurnId()
	if id != "" && session != "" || turn != "" && session == "" {
		return nil, ErrInvalid
	}
	for _, r := range slices.Backward(h.records) {
		matters := func(c change) bool { return !c.Before.equivalent(c.After) }
		if id == "" && session == "" && !r.IsUndo && !undone[r] && slices.ContainsFunc(r.Changes, matters) {
			id = r.ID
		}
	}
	for _, r := range slices.Backward(h.records) {
		if id != "" && (r.ID == id || r.Parent == id && !r.IsUndo) || session != "" && r.Session == session && (turn == "" || r.Turn == turn) {
			chosen = append(chosen, r)
		}
	}
	if chosen == nil {
		return nil, fmt.Errorf("%w: no such call has changed the workspace of this sidecar, or its changes no longer fit in undo.max_mb", ErrNothing)
	}
	return chosen, nil
}

// A plan is the states that paths are to get, and the paths that cannot get theirs.
type plan struct {
	targets   map[string]state
	conflicts []string
}

// paths lists a folder before what is in it.
func (p plan) paths() []string { return slices.Sorted(maps.Keys(p.targets)) }

// plan follows each path back through the records, for as long as it is as a record left it.
func (h *History) plan(newestFirst []*record, undone map[*record]bool) plan {
	targets, conflicts := map[string]state{}, map[string]bool{}
	oneCall := newestFirst[0].ID == newestFirst[len(newestFirst)-1].ID
	for _, r := range newestFirst {
		for _, c := range r.Changes {
			now, ok := targets[c.Path]
			if !ok {
				now = h.index.stateAt(c.Path)
			}
			switch {
			case conflicts[c.Path] || now.same(c.Before):
			case now.equivalent(c.After):
				targets[c.Path] = c.Before
			case !now.equivalent(c.Before) && !c.Before.equivalent(c.After) && (oneCall || !undone[r]):
				conflicts[c.Path] = true
			}
		}
	}
	h.spareGitObjects(targets, newestFirst[len(newestFirst)-1].Time)
	p := h.feasible(targets)
	p.conflicts = slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(p.conflicts, maps.Keys(conflicts)))))
	return p
}

func isGitObject(name string) bool {
	return gitDirOf(name) != "" && strings.Contains(name, "/objects/")
}

// spareGitObjects leaves the objects that a later commit, or anything else that stays in their .git, could refer to.
func (h *History) spareGitObjects(targets map[string]state, recorded time.Time) {
	newest := map[string]int64{}
	var spared []string
	for name, target := range targets {
		now, dir := h.index.stateAt(name), gitDirOf(name)
		if target.Kind != absent || now.Kind != file || !isGitObject(name) {
			continue
		}
		if _, known := newest[dir]; !known {
			newest[dir] = 0
			h.index.find(dir).each(dir+"/", func(name string, n *node) {
				stays, ok := targets[name]
				if !ok {
					stays = n.state
				}
				if !isGitObject(name) {
					newest[dir] = max(newest[dir], stays.Modified)
				}
			})
		}
		if newest[dir] > max(now.Modified, recorded.Add(-timeGrain).UnixNano()) {
			spared = append(spared, name)
		}
	}
	for _, name := range spared {
		for _, kept := range append(ancestors(name), name) {
			if targets[kept].Kind == absent {
				delete(targets, kept)
			}
		}
	}
}

// feasible sorts out the targets that are met already, and those that cannot be met without a loss.
func (h *History) feasible(targets map[string]state) plan {
	p := plan{targets: targets}
	refuse := func(name string) {
		delete(targets, name)
		p.conflicts = append(p.conflicts, name)
	}
	// Where a file cannot come back, one that is not kept either may be all that is left of it, as after mv or gzip.
	lossy := slices.ContainsFunc(p.paths(), func(name string) bool { return targets[name].Kind == file && !h.blobs.restorable(targets[name]) })
	goes := func(name string) bool {
		target, ok := targets[name]
		return ok && target.Kind == absent
	}
	for _, name := range slices.Backward(p.paths()) {
		switch now, target := h.index.stateAt(name), targets[name]; {
		case now.same(target):
			delete(targets, name)
		case lossy && now.Kind == file && !h.blobs.restorable(now):
			refuse(name)
		case target.Skipped && now.Kind != folder && isCache(name):
			delete(targets, name)
		case !h.blobs.restorable(target), target.Skipped && now.Kind != folder:
			refuse(name)
		case now.Kind == folder && target.Kind != folder && (!now.Skipped || !isCache(name)):
			entries, _ := os.ReadDir(filepath.Join(h.o.Workspace, name)) // If it cannot be read, it cannot be removed unless it is empty.
			if slices.ContainsFunc(entries, func(e os.DirEntry) bool { return !goes(name + "/" + e.Name()) }) {
				refuse(name)
			}
		}
	}
	for _, name := range p.paths() {
		parent, ok := targets[path.Dir(name)]
		if !ok {
			parent = h.index.stateAt(path.Dir(name))
		}
		if targets[name].Kind != absent && parent.Kind != folder {
			refuse(name)
		}
	}
	return p
}
