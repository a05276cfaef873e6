package sandbox

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox/rules"
)

// Protection says which of a command's changes must be taken back, because the kernel could not prevent them: it
// cannot protect a path that does not exist yet, and in the landlock tier none in the workspace.
// The fields are exported so that it can be stored, and applied after a crash.
type Protection struct {
	// Closed are the paths that the command may not change. Exempt are those that it may, and those that it cannot,
	// so that a change there is somebody else's.
	Root           string
	Closed, Exempt []string
}

func protectionOf(root string, rs rules.List, tier Tier) *Protection {
	p := &Protection{Root: root}
	for _, r := range rs {
		switch writable := rs.At(r.Path) == Writable; {
		case r.Path == root || !Within(root, r.Path):
		case writable && (rules.RunsGit(r.Path) || rules.RunsOnOpen(r.Path)) && filepath.Base(r.Path) != ".git", !writable && tier == Full && exists(r.Path):
			p.Exempt = append(p.Exempt, r.Path)
		case !writable:
			p.Closed = append(append(p.Closed, r.Path), r.Via...)
		}
	}
	return p
}

// A Change is what became of an absolute path.
type Change struct {
	Path          string
	Before, After Entry
}

// An Entry is what a path held.
type Entry struct {
	Exists, Folder bool
	// Target is set for a symbolic link, and Content for a file. It gives nil if that is not known.
	Target  string
	Content func() []byte
}

// Forbids reports whether a change must be taken back. A nil Protection forbids nothing.
func (p *Protection) Forbids(c Change) bool {
	under := func(paths []string) bool {
		return slices.ContainsFunc(paths, func(path string) bool { return Within(path, c.Path) })
	}
	if p == nil || c.After.Folder && (c.Before.Folder || !c.Before.Exists) || under(p.Exempt) {
		return false
	}
	inRoot, name, closed := c.Path[len(p.Root):], strings.ToLower(filepath.Base(c.Path)), under(p.Closed)
	switch {
	case !c.After.Exists:
		return closed
	case rules.RunsOnOpen(inRoot), c.After.Target != "" && rules.StartupPaths(name) != nil:
		return true
	case !rules.RunsGit(inRoot) && !inBareRepository(p.Root, c.Path):
		return closed
	case name == "config" || name == "config.worktree":
		return !harmlessConfig(c, closed)
	case c.After.Content == nil || closed && c.Before.Exists:
		return true
	case name == ".git": // That of a new worktree or submodule leads into a folder that is watched by its name.
		return !strings.Contains(pointer(c.Path, "gitdir: "), "/.git/")
	case name == "commondir":
		return filepath.Base(filepath.Dir(filepath.Dir(c.Path))) != "worktrees" || string(c.After.Content()) != "../..\n"
	}
	return !strings.HasSuffix(name, ".sample")
}

// inBareRepository reports whether a path is a hook or the config of a git folder that is not named .git.
func inBareRepository(root, path string) bool {
	if filepath.Base(filepath.Dir(path)) == "hooks" {
		path = filepath.Dir(path)
	}
	dir := filepath.Dir(path)
	return Within(root, dir) && slices.Contains(rules.GitControls, filepath.Base(path)) && exists(filepath.Join(dir, "HEAD")) && exists(filepath.Join(dir, "refs"))
}

func harmlessConfig(c Change, closed bool) bool {
	if c.After.Content == nil {
		return strings.HasPrefix(c.After.Target, isolatedRunDir+"/") // mendCopies replaces it.
	}
	ctx, cancel := context.WithTimeout(context.Background(), gitTimeout)
	defer cancel()
	content := c.After.Content()
	after, err := readGitConfig(ctx, content)
	if err != nil || content == nil {
		return false
	}
	if !closed || c.Before.Content == nil {
		return rules.HarmlessInNewRepository(after, strings.Contains(c.Path, "/.git/modules/"))
	}
	before, err := readGitConfig(ctx, c.Before.Content())
	_, refused := rules.GitChanges(before, after)
	return err == nil && len(refused) == 0
}
