package files

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// inspected is a file tool that tells the gate which files a call will touch.
type inspected struct {
	sandbox *sandbox.Sandbox
	tool.Tool
	inspect func(*tool.Call, *touched) error
}

func (i inspected) Inspect(call *tool.Call) (tool.Traits, error) {
	where := tree{root: call.Root, temp: i.sandbox.Temp(call.Session.ID, call.Root)}
	t := touched{tree: where, Meaning: tool.Meaning{Paths: []string{}}}
	err := i.inspect(call, &t)
	traits := tool.Traits{Meaning: t.Meaning}
	if t.Indirect {
		traits.Bind = fmt.Sprintf("%q", t.Paths) // A link can be laid anew between the approval and the run.
	}
	return traits, err
}

// touched gathers the files of a call.
type touched struct {
	tree
	tool.Meaning
}

// add notes that the model's path leads to resolved.
func (t *touched) add(path, resolved string) {
	name, cleaned := t.relative(resolved), t.relative(filepath.Clean(t.absolute(path)))
	t.Indirect = t.Indirect || name != cleaned || slices.Contains(strings.Split(path, "/"), "..")
	if !slices.Contains(t.Paths, name) {
		t.Paths = append(t.Paths, name)
		t.Readings = append(t.Readings, map[string]any{"path": name})
	}
	if cleaned != name {
		t.Readings = append(t.Readings, map[string]any{"path": cleaned})
	}
}

func (t *touched) follow(path string) { t.add(path, sandbox.RealPath(t.absolute(path))) }

func inspectPath(call *tool.Call, t *touched) error {
	var a struct{ Path string }
	err := call.Decode(&a)
	t.follow(a.Path)
	return err
}

func inspectPatch(call *tool.Call, t *touched) error {
	var a applyPatchArgs
	if err := call.Decode(&a); err != nil {
		return err
	}
	if err := a.validate(); err != nil {
		return err
	}
	edits, _ := a.edits() // A patch that cannot be read touches nothing, and Run says why.
	for _, e := range edits {
		if e.from != "" && e.to == "" && len(e.hunks) == 0 {
			t.add(e.from, t.unfollowed(e.from))
			continue
		}
		for _, path := range []string{e.from, e.to} {
			if path != "" {
				t.follow(path)
			}
		}
	}
	// For rules that look for a path in the patch's text.
	input := []string{a.Input}
	if a.Input == "" && a.OldString != nil {
		input = []string{*a.OldString, *a.NewString}
	}
	for _, path := range t.Paths {
		input = append(input, "*** Update File: "+path)
	}
	t.Readings = append(t.Readings, map[string]any{"input": strings.Join(input, "\n")})
	return nil
}

// relative gives a clean absolute path as the policy sees it.
func (t tree) relative(path string) string {
	if relative, err := filepath.Rel(t.root, path); err == nil && filepath.IsLocal(relative) {
		return relative
	}
	return path
}

// unfollowed resolves all of a path but its last name, which may be a link.
func (t tree) unfollowed(path string) string {
	dir, name := filepath.Split(t.absolute(path))
	return filepath.Join(sandbox.RealPath(dir), name)
}

// wasJudged refuses a file that the policy was not told of.
func (t tree) wasJudged(path, resolved string) error {
	if t.judged == nil || slices.Contains(t.judged, t.relative(resolved)) {
		return nil
	}
	return tool.Invalid("%q leads to another file than when the call was checked, so nothing was done; send the call again", path)
}
