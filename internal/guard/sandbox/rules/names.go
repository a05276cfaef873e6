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

// startupNames are the files that an editor, a shell or an agent runs when their folder is opened.
var startupNames = []string{
	".mcp.json", "opencode.json", "opencode.jsonc", ".devcontainer.json", ".exrc", ".nvimrc", ".nvim.lua", ".dir-locals.el",
	".envrc", ".bashrc", ".bash_profile", ".profile", ".zshrc", ".zshenv", ".zprofile",
}

// startupFolders has, for each such program's own folder, the entries that it runs.
var startupFolders = map[string][]string{
	".claude":       {"settings.json", "settings.local.json", "hooks"},
	".codex":        {"config.toml", "hooks.json"},
	".cursor":       {"mcp.json", "hooks.json", "environment.json"},
	".devcontainer": {"devcontainer.json"},
	".gemini":       {"settings.json"},
	".idea":         {"workspace.xml", "watcherTasks.xml"},
	".opencode":     {"plugin", "plugins"},
	".vscode":       {"tasks.json", "settings.json", "launch.json", "mcp.json"},
	".zed":          {"settings.json", "tasks.json"},
}

// StartupPaths lists what is run of a folder's entry with this name, as paths from that folder.
func StartupPaths(name string) (paths []string) {
	lower := strings.ToLower(name)
	if slices.Contains(startupNames, lower) || strings.HasSuffix(lower, ".code-workspace") {
		return []string{name}
	}
	for _, entry := range startupFolders[lower] {
		paths = append(paths, name+"/"+entry)
	}
	return paths
}

// RunsOnOpen reports whether a path is, or lies in, one of the StartupPaths.
func RunsOnOpen(path string) bool {
	for rest := strings.ToLower(path); rest != ""; {
		name, below, _ := strings.Cut(rest, "/")
		if slices.ContainsFunc(StartupPaths(name), func(startup string) bool { return Within(strings.ToLower(startup), rest) }) {
			return true
		}
		rest = below
	}
	return false
}

var (
	credentialNames = []string{".npmrc", ".netrc", "_netrc", ".pgpass", ".pypirc", ".git-credentials", "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"}
	sampleWords     = []string{"example", "sample", "template", "dist", "defaults"}
	keyEndings      = []string{".pem", ".key", ".p8", "_key", "-key", "_rsa", "_ecdsa", "_ed25519"}
)

// IsCredentialName reports whether files of this name hold credentials by custom.
func IsCredentialName(name string) bool {
	name = strings.ToLower(name)
	if strings.HasPrefix(name, ".env.") || strings.HasSuffix(name, ".env") {
		return !slices.Contains(sampleWords, strings.TrimPrefix(filepath.Ext("."+strings.TrimSuffix(name, ".env")), "."))
	}
	return slices.Contains(credentialNames, name) || strings.HasSuffix(name, ".p12") || strings.HasSuffix(name, ".pfx")
}

// IsKeyName reports whether a file of this name may be a private key. Only its content tells it from a certificate.
func IsKeyName(name string) bool {
	name = strings.ToLower(name)
	return slices.ContainsFunc(keyEndings, func(ending string) bool { return strings.HasSuffix(name, ending) })
}
