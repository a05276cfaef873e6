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
	".mcp.json", "opencode.json", "opencode.jsonc", "crush.json", ".crush.json", ".aider.conf.yml", "devcontainer.json", ".devcontainer.json",
	".exrc", ".vimrc", ".nvimrc", ".nvim.lua", ".lazy.lua", ".dir-locals.el",
	".envrc", "mise.toml", ".mise.toml", "mise.local.toml", ".mise.local.toml",
	".bashrc", ".bash_profile", ".bash_login", ".profile", ".zshrc", ".zshenv", ".zprofile", ".zlogin",
}

// startupFolders has, for each such program's own folder, the entries that it runs.
var startupFolders = map[string][]string{
	".amazonq":      {"mcp.json", "default.json", "cli-agents"},
	".amp":          {"settings.json"},
	".claude":       {"settings.json", "settings.local.json", "hooks"},
	".clinerules":   {"hooks"},
	".codex":        {"config.toml", "hooks.json"},
	".continue":     {"mcpServers"},
	".cursor":       {"mcp.json", "hooks.json", "hooks", "environment.json"},
	".devcontainer": {"devcontainer.json"},
	".factory":      {"settings.json", "mcp.json"},
	".gemini":       {"settings.json", "hooks"},
	".github":       {"hooks"},
	".helix":        {"languages.toml"},
	".hg":           {"hgrc"},
	".idea":         {"workspace.xml", "watcherTasks.xml", "startup.xml"},
	".junie":        {"mcp"},
	".kilocode":     {"mcp.json"},
	".kiro":         {"settings", "hooks"},
	".opencode":     {"plugin", "plugins", "tool", "tools"},
	".qwen":         {"settings.json"},
	".roo":          {"mcp.json"},
	".trae":         {"mcp.json"},
	".vs":           {"mcp.json"},
	".vscode":       {"tasks.json", "settings.json", "launch.json", "mcp.json"},
	".windsurf":     {"hooks.json"},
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
	credentialNames = []string{
		".npmrc", ".netrc", "_netrc", ".pgpass", "pgpass.conf", ".my.cnf", ".pypirc", ".git-credentials", ".vault-token", ".s3cfg", ".dev.vars", ".secrets",
		"secrets.toml", "credentials", "kubeconfig", "master.key", "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519",
		"kubeconfig.yaml", "kubeconfig.yml", ".dockercfg", ".dockerconfigjson", ".terraformrc", "terraform.rc", "credentials.tfrc.json",
		"secret.tfvars", "secrets.tfvars", "secrets.auto.tfvars", "application_default_credentials.json", "msal_token_cache.json", ".credentials.json",
		".boto", ".databrickscfg", "rclone.conf", ".vault_pass", ".vault_pass.txt",
	}
	// credentialFolders has, for names that are common elsewhere, the folders in which they hold credentials.
	credentialFolders = map[string][]string{
		"config":           {".kube"},
		"config.json":      {".docker"},
		"auth.json":        {"containers", ".composer", ".codex"},
		"credentials.toml": {".cargo"},
		"hosts.yml":        {"gh"},
		"credentials.db":   {"gcloud"},
		"access_tokens.db": {"gcloud"},
		"oauth_creds.json": {".gemini"},
	}
	sampleWords = []string{"example", "sample", "template", "dist", "defaults"}
	// credentialEndings are those of files that hold private keys other than as PEM, or every secret of a deployment.
	credentialEndings = []string{".p12", ".pfx", ".ppk", ".jks", ".kubeconfig", ".tfstate"}
	backups           = []string{".bak", ".backup", ".old", ".orig", ".save"}
	keyEndings        = []string{".pem", ".key", ".p8", ".asc", "_key", "-key", "_rsa", "_ecdsa", "_ed25519"}
	// keyWords are in the names of the JSON files of service accounts.
	keyWords = []string{"key", "credentials", "account", "adminsdk"}
)

// original gives a name in lower case, and without the ending of a backup.
func original(name string) string {
	name = strings.TrimSuffix(strings.ToLower(name), "~")
	if ending := filepath.Ext(name); slices.Contains(backups, ending) {
		name = strings.TrimSuffix(name, ending)
		// Terraform puts the time before it.
		if stem, ok := strings.CutSuffix(strings.TrimRight(name, "0123456789"), "."); ok {
			return stem
		}
	}
	return name
}

// IsCredential reports whether a file holds credentials by custom. Only the last two names of its path count.
func IsCredential(path string) bool {
	dir, name := filepath.Split(path)
	name = original(name)
	if folders := credentialFolders[name]; folders != nil {
		return slices.Contains(folders, strings.ToLower(filepath.Base(dir)))
	}
	if rest, ok := strings.CutPrefix(name, ".env"); ok && strings.IndexAny(rest, "._-") == 0 || strings.HasSuffix(name, ".env") {
		stem := strings.TrimSuffix(name, ".env")
		return !slices.Contains(sampleWords, stem[strings.LastIndexAny(stem, "._-")+1:])
	}
	return slices.Contains(credentialNames, name) || slices.Contains(credentialEndings, filepath.Ext(name))
}

// MayBeKey reports whether a file's name may be that of a private key. Only its content tells it from a certificate.
func MayBeKey(path string) bool {
	name := original(filepath.Base(path))
	if strings.HasSuffix(name, ".json") {
		return slices.ContainsFunc(keyWords, func(word string) bool { return strings.Contains(name, word) })
	}
	return strings.HasPrefix(name, "id_") && !strings.Contains(name, ".") ||
		slices.ContainsFunc(keyEndings, func(ending string) bool { return strings.HasSuffix(name, ending) })
}
