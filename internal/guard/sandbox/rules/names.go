package rules

import (
	"path/filepath"
	"slices"
	"strings"
)

// GitControls are the entries of a git folder that decide what git runs.
var GitControls = []string{"hooks", "config", "config.worktree", "commondir"}

// RunsGit reports whether a path is a .git itself, or one of the controls in one.
func RunsGit(path string) bool {
	_, inside, found := strings.Cut(strings.ToLower(path)+"/", "/.git/")
	names := strings.Split(inside, "/")
	if names[0] != "modules" && names[0] != "worktrees" {
		names = names[:1]
	}
	return found && (inside == "" || slices.ContainsFunc(names, func(name string) bool { return slices.Contains(GitControls, name) }))
}

// IsEnvName reports whether files of this name hold credentials by custom.
func IsEnvName(name string) bool {
	name = strings.ToLower(name)
	samples := []string{".example", ".sample", ".template", ".dist", ".defaults"}
	return name == ".env" || strings.HasPrefix(name, ".env.") && !slices.Contains(samples, filepath.Ext(name))
}
