package sandbox

import (
	"cmp"
	"context"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// passed are the variables that every command inherits.
var passed = slices.Concat(toolchainVariables, certificateVariables, []string{
	"PATH", "LANG", "LANGUAGE", "LC_*", "TZ", "USER", "LOGNAME", "SHELL", "GOFLAGS", "GOTOOLCHAIN", "GOPRIVATE", "GONOSUMDB", "GOSUMDB", "CGO_ENABLED",
	"RUSTUP_TOOLCHAIN", "PYENV_VERSION",
})

// passedOutside are added for a command that runs as the user would run it.
var passedOutside = []string{
	"HOME", "TMPDIR", "SSH_AUTH_SOCK", "GNUPGHOME", "XDG_*", "DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS", "DOCKER_HOST", "KUBECONFIG",
	"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy", "GOPATH", "GOMODCACHE", "GOCACHE", "GOPROXY", "CARGO_HOME",
}

// unattended keeps programs from waiting for a person.
var unattended = map[string]string{
	"TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat", "GIT_PAGER": "cat", "GH_PAGER": "cat", "MANPAGER": "cat",
	"EDITOR": "true", "VISUAL": "true", "GIT_EDITOR": "true", "GIT_TERMINAL_PROMPT": "0", "GH_PROMPT_DISABLED": "1",
	"DEBIAN_FRONTEND": "noninteractive", "PIP_NO_INPUT": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PYTHONUNBUFFERED": "1",
	"npm_config_update_notifier": "false",
}

// toolchainHomes are the variables by which a toolchain finds itself once HOME has moved.
var toolchainHomes = map[string]string{
	"RUSTUP_HOME": ".rustup", "PYENV_ROOT": ".pyenv", "RBENV_ROOT": ".rbenv", "ASDF_DATA_DIR": ".asdf", "VOLTA_HOME": ".volta", "MISE_DATA_DIR": ".local/share/mise",
}

type environment map[string]string

func (e environment) list() []string {
	list := make([]string, 0, len(e))
	for _, name := range slices.Sorted(maps.Keys(e)) {
		list = append(list, name+"="+e[name])
	}
	return list
}

// inherit copies the sidecar's variables that match, and sets those that are given as NAME=VALUE.
func (s *Sandbox) inherit(env environment, patterns []string) {
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		if tool.MatchAny(patterns, name) && s.o.Redact(value) == value {
			env[name] = value
		}
	}
	for _, pattern := range patterns {
		if name, value, ok := strings.Cut(pattern, "="); ok {
			env[name] = value
		}
	}
}

func (s *Sandbox) environment(confined bool) environment {
	env := environment(maps.Clone(unattended))
	env["PATH"], env["LANG"] = "/usr/local/bin:/usr/bin:/bin", "C.UTF-8"
	if confined {
		env["HOME"] = s.home
		for name, dir := range toolchainHomes {
			if path := filepath.Join(s.userHome, dir); exists(path) {
				env[name] = path
			}
		}
		if base := filepath.Join(s.userHome, ".local"); exists(filepath.Join(base, "lib")) {
			env["PYTHONUSERBASE"] = base
		}
		env["GOPROXY"] = s.GoProxy(false)
	} else {
		s.inherit(env, passedOutside)
	}
	s.inherit(env, slices.Concat(passed, s.o.Env))
	return env
}

// goSetting reads a variable of the go command as that would, from the environment or its file.
func goSetting(name string) string {
	if value := os.Getenv(name); value != "" {
		return value
	}
	dir, _ := os.UserConfigDir()
	for line := range strings.Lines(string(readSmall(cmp.Or(os.Getenv("GOENV"), filepath.Join(dir, "go", "env")), 1<<20))) {
		if value, ok := strings.CutPrefix(line, name+"="); ok {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func (s *Sandbox) goModuleCache() string {
	first, _, _ := strings.Cut(goSetting("GOPATH"), ":")
	return cmp.Or(goSetting("GOMODCACHE"), filepath.Join(cmp.Or(first, filepath.Join(s.userHome, "go")), "pkg", "mod"))
}

// GoProxy is the GOPROXY of a confined command. The user's module cache, which no command may write
// to, serves as its first proxy. The user's own setting follows, unless it holds a password and
// withPassword is false.
func (s *Sandbox) GoProxy(withPassword bool) string {
	proxies := goSetting("GOPROXY")
	if proxies == "" || !withPassword && strings.Contains(proxies, "@") {
		proxies = DefaultGoProxy()
	}
	if dir := filepath.Join(s.goModuleCache(), "cache", "download"); exists(dir) {
		return (&url.URL{Scheme: "file", Path: dir}).String() + "," + proxies
	}
	return proxies
}

// DefaultGoProxy gives the GOPROXY that the installed go command has unless it is told otherwise.
var DefaultGoProxy = sync.OnceValue(func() string {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, "go", "env", "GOPROXY")
	cmd.Dir, cmd.Env = "/", append(os.Environ(), "GOPROXY=", "GOENV=off", "GOTOOLCHAIN=local")
	out, _ := cmd.Output() // Without Go there is no default, and no need of one.
	return strings.TrimSpace(string(out))
})

func (s *Sandbox) cargoHome() string {
	return cmp.Or(os.Getenv("CARGO_HOME"), filepath.Join(s.userHome, ".cargo"))
}

// CargoSources gives the tables of the user's cargo config that name mirrors, without any password.
func (s *Sandbox) CargoSources() string {
	var sources strings.Builder
	inSource := false
	for line := range strings.Lines(string(readSmall(filepath.Join(s.cargoHome(), "config.toml"), 1<<20))) {
		if header := strings.TrimSpace(line); strings.HasPrefix(header, "[") {
			inSource = strings.HasPrefix(header, "[source.")
		}
		if inSource && !strings.Contains(line, "@") {
			sources.WriteString(line)
		}
	}
	return sources.String()
}

// linkCrates shows the user's downloaded crates in the private HOME, where cargo can add to them.
// Without that, cargo only has more to download, so errors are dropped.
func (s *Sandbox) linkCrates() {
	home, err := os.OpenRoot(s.home)
	if err != nil {
		return
	}
	defer home.Close()
	if sources := s.CargoSources(); sources != "" {
		_, _ = home.MkdirAll(".cargo", 0o755), home.Remove(".cargo/config.toml")
		_ = home.WriteFile(".cargo/config.toml", []byte(sources), 0o644)
	}
	for _, part := range []string{"registry/cache", "registry/index"} {
		_ = fs.WalkDir(os.DirFS(s.cargoHome()), part, func(path string, entry fs.DirEntry, _ error) error {
			switch source, name := filepath.Join(s.cargoHome(), path), filepath.Join(".cargo", path); {
			case entry == nil:
			case entry.Name() == ".git":
				return fs.SkipDir
			case entry.IsDir():
				_ = home.MkdirAll(name, 0o755)
			case entry.Name() == "config.json": // Cargo writes this one anew.
				_ = home.Remove(name)
				_ = home.WriteFile(name, readSmall(source, 1<<20), 0o644)
			default:
				_ = home.Symlink(RealPath(source), name)
			}
			return nil
		})
	}
}

// furnishHome makes the private HOME, and gives git in it the user's identity and ignored names.
func (s *Sandbox) furnishHome() (gitIgnore string, err error) {
	if err := os.MkdirAll(s.home, 0o700); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	// Reading its config runs nothing. Without git, or without an identity, there is none to pass on.
	out, _ := exec.CommandContext(ctx, "git", "-C", s.o.Workspace, "config", "--show-scope", "--null", "--get-regexp",
		`^(user\.(name|email)|init\.defaultbranch|core\.excludesfile)$`).Output()
	var config strings.Builder
	ignoreFile := filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(s.userHome, ".config")), "git", "ignore")
	for fields := strings.Split(string(out), "\x00"); len(fields) >= 2; fields = fields[2:] {
		key, value, _ := strings.Cut(fields[1], "\n")
		section, name, _ := strings.Cut(key, ".")
		switch {
		case fields[0] != "global": // A command could have written the repository's own.
		case section == "core":
			ignoreFile = s.absolute(s.userHome, value)
		default:
			config.WriteString("[" + section + "]\n\t" + name + " = " + gitQuote(value) + "\n")
		}
	}
	gitIgnore = string(readSmall(ignoreFile, 64<<10))
	// Commands own this folder, and may have laid links or pipes in it.
	inRoot(s.home, filepath.Join(s.home, ".config", "git"), func(home *os.Root, dir string) {
		_ = home.MkdirAll(dir, 0o700)
		for name, content := range map[string]string{"config": config.String(), "ignore": gitIgnore} {
			_ = home.Remove(filepath.Join(dir, name))
			_ = home.WriteFile(filepath.Join(dir, name), []byte(content), 0o600)
		}
	})
	return gitIgnore, nil
}

func gitQuote(value string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(value) + `"`
}

// addGitConfig sets one of git's options for every git that a command runs.
func (e environment) addGitConfig(key, value string) {
	n, _ := strconv.Atoi(e["GIT_CONFIG_COUNT"])
	e["GIT_CONFIG_KEY_"+strconv.Itoa(n)], e["GIT_CONFIG_VALUE_"+strconv.Itoa(n)], e["GIT_CONFIG_COUNT"] = key, value, strconv.Itoa(n+1)
}
