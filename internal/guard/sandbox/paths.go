package sandbox

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox/rules"
)

// maxLinks is how many symbolic links a path may lead through, as on Linux.
const maxLinks = 40

// RealPath returns the absolute path that a path leads to, with no symbolic link in it. The path, or
// the target of a link in it, need not exist. A loop of links is left unresolved.
func RealPath(path string) string {
	resolved, _ := trail(path)
	return resolved
}

// trail is RealPath that also lists the links that it followed.
func trail(path string) (resolved string, links []string) {
	if !filepath.IsAbs(path) {
		dir, _ := os.Getwd()
		path = dir + "/" + path
	}
	resolved = "/"
	for rest := path; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		next := filepath.Join(resolved, name)
		if name != "" && name != "." && name != ".." && len(links) < maxLinks {
			if target, err := os.Readlink(next); err == nil {
				links, rest, next = append(links, next), target+"/"+rest, resolved
				if filepath.IsAbs(target) {
					next = "/"
				}
			}
		}
		resolved = next
	}
	return resolved, links
}

// Within reports whether path is dir or lies in it. Both are clean and absolute.
func Within(dir, path string) bool { return rules.Within(dir, path) }

// absolute reads a path as people write it: from "~", or relative to dir.
func (s *Sandbox) absolute(dir, path string) string {
	switch {
	case s.userHome != "" && (path == "~" || strings.HasPrefix(path, "~/")):
		return s.userHome + path[1:]
	case filepath.IsAbs(path):
		return path
	}
	return dir + "/" + path
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// unknown reports whether an error leaves open what is at a path.
func unknown(err error) bool {
	return err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) && !errors.Is(err, syscall.ELOOP)
}

func mayExist(path string) bool {
	_, err := os.Lstat(path)
	return err == nil || unknown(err)
}

// reachable gives the path, or the folder above it that keeps the sidecar from looking at it.
func reachable(path string) string {
	for path != "/" {
		if _, err := os.Lstat(path); !unknown(err) {
			break
		}
		path = filepath.Dir(path)
	}
	return path
}

// glob gives the paths that match an absolute pattern, and the folders in which it could not look.
func glob(pattern string) (matches, unread []string) {
	if !strings.ContainsAny(pattern, `*?[\`) {
		return []string{pattern}, nil
	}
	dirs, unread := glob(filepath.Dir(pattern))
	for _, dir := range dirs {
		name := filepath.Base(pattern)
		if !strings.ContainsAny(name, `*?[\`) {
			matches = append(matches, filepath.Join(dir, name))
			continue
		}
		entries, err := os.ReadDir(dir)
		if unknown(err) {
			unread = append(unread, dir)
		}
		for _, entry := range entries {
			if ok, _ := filepath.Match(name, entry.Name()); ok { // Validate has checked it.
				matches = append(matches, filepath.Join(dir, entry.Name()))
			}
		}
	}
	return matches, unread
}

// systemPaths is what every command may read.
var systemPaths = []string{
	"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/proc", "/sys",
	"/nix", "/gnu", "/snap", "/run/current-system", "/home/linuxbrew", "/var/lib/dpkg", "/var/cache/fontconfig",
}

// toolchainPaths are the toolchains and module caches that installers put in a home folder.
var toolchainPaths = []string{
	".asdf", ".bun", ".cargo/bin", ".cargo/registry", ".deno", ".gem/ruby", ".local/bin", ".local/lib", ".local/pipx",
	".local/share/fnm", ".local/share/mise", ".local/share/pipx", ".local/share/pnpm", ".local/share/uv/python", ".local/share/uv/tools",
	".local/share/virtualenvs", ".cache/pypoetry/virtualenvs", ".virtualenvs", ".m2/repository", ".nix-profile", ".nvm", ".pyenv", ".rbenv", ".rustup",
	".sdkman", ".tool-versions", ".volta", "anaconda3", "miniconda3", "miniforge3", "go/bin", "sdk",
}

// toolchainVariables name folders that hold a toolchain.
var toolchainVariables = []string{
	"ASDF_DATA_DIR", "CONDA_PREFIX", "GOROOT", "JAVA_HOME", "MISE_DATA_DIR", "NVM_DIR", "PYENV_ROOT", "RBENV_ROOT", "RUSTUP_HOME", "VIRTUAL_ENV", "VOLTA_HOME",
}

// certificateVariables name the certificates that programs trust.
var certificateVariables = []string{
	"SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "PIP_CERT", "CARGO_HTTP_CAINFO",
}

// credentialPaths stay hidden even where a folder above them is opened.
var credentialPaths = []string{
	"~/.ssh", "~/.aws", "~/.azure", "~/.gnupg", "~/.kube", "~/.docker", "~/.netrc", "~/.git-credentials", "~/.npmrc", "~/.pypirc", "~/.pgpass",
	"~/.password-store", "~/.vault-token", "~/.terraform.d", "~/.cargo/credentials", "~/.cargo/credentials.toml", "~/.gem/credentials",
	"~/.m2/settings.xml", "~/.config/gcloud", "~/.config/gh", "~/.config/git/credentials", "~/.local/share/keyrings", "~/.cache/huggingface/token",
	// Root owns these, and so could read them without any capability.
	"/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssh", "/etc/ssl/private", "/etc/pki/tls/private", "/etc/krb5.keytab",
}

// toolchains lists what this user's commands need to read beyond the system.
func (s *Sandbox) toolchains() []string {
	paths := []string{s.goModuleCache(), filepath.Join(s.cargoHome(), "registry")}
	for _, path := range toolchainPaths {
		paths = append(paths, filepath.Join(s.userHome, path))
	}
	for _, name := range slices.Concat(toolchainVariables, certificateVariables) {
		paths = append(paths, os.Getenv(name))
	}
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		paths = append(paths, dir)
		// A bin beside a lib is an installation, whose programs need the rest of it.
		prefix := filepath.Dir(filepath.Clean(dir))
		if filepath.Base(dir) == "bin" && prefix != filepath.Join(s.userHome, ".local") && exists(filepath.Join(prefix, "lib")) && !exists(filepath.Join(prefix, ".git")) {
			paths = append(paths, prefix)
		}
	}
	var found []string
	for _, path := range paths {
		// A path in the workspace could be a link that a command made.
		if filepath.IsAbs(path) && !Within(s.o.Workspace, filepath.Clean(path)) && exists(path) && !Within(RealPath(path), RealPath(s.userHome+"/")) {
			found = append(found, path)
		}
	}
	return found
}

// disk is the real one.
type disk struct{}

func (disk) Exists(path string) bool { return exists(path) }

func (disk) MayExist(path string) bool { return mayExist(path) }

func (disk) Entries(dir string) (names []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.Type()&os.ModeSymlink == 0 {
			names = append(names, entry.Name())
		}
	}
	return names
}
