package build

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/egress"
	"github.com/toolsidecar/toolsidecar/internal/sandbox"
)

// A registry is where one language's packages come from, by the user's own settings and never by
// the project's.
type registry struct {
	env       []string
	hosts     egress.Hosts
	passwords []string
}

// add opens the host of each URL in a setting.
func (r *registry) add(setting string) {
	for _, address := range regexp.MustCompile(`https?://[^\s,|"']+`).FindAllString(setting, -1) {
		u, err := url.Parse(address)
		if err != nil {
			continue
		}
		if password, _ := u.User.Password(); u.User != nil {
			r.passwords = append(r.passwords, cmp.Or(password, u.User.Username()))
		}
		var host egress.Host
		if host.UnmarshalText([]byte(egress.Address(u))) == nil {
			r.hosts = append(r.hosts, host)
		}
		if other, ok := downloadHosts[u.Hostname()]; ok {
			r.add(other)
		}
	}
}

// What pip and cargo use unless they are told otherwise, and where public registries keep their files.
const (
	defaultPipIndex   = "https://pypi.org/simple"
	defaultCargoIndex = "https://index.crates.io"
)

var downloadHosts = map[string]string{
	"pypi.org": "https://files.pythonhosted.org", "index.crates.io": "https://static.crates.io", "proxy.golang.org": "https://storage.googleapis.com",
}

func (b *Builder) findRegistry(l Language) *registry {
	r := &registry{hosts: slices.Clone(b.o.Registries)}
	set := func(name, value string) {
		if value != "" {
			r.env = append(r.env, name+"="+value)
			r.add(value)
		}
	}
	switch l {
	case Go:
		set("GOPROXY", b.o.Sandbox.GoProxy(true))
		if sums := strings.Fields(ask("go", "env", "GOSUMDB")); len(sums) > 0 && sums[0] != "off" {
			name, _, _ := strings.Cut(sums[0], "+")
			r.add("https://" + name + " " + strings.Join(sums[1:], " "))
		}
	case Rust:
		r.add(cmp.Or(b.o.Sandbox.CargoSources(), defaultCargoIndex))
		// The project's own .cargo/config.toml must not choose a program to run while there is network.
		rustc, _ := exec.LookPath("rustc")
		r.env = append(r.env, "RUSTC="+rustc, "RUSTC_WRAPPER=", "RUSTC_WORKSPACE_WRAPPER=", "CARGO_NET_GIT_FETCH_WITH_CLI=false")
	case Python:
		config := map[string]string{}
		for line := range strings.Lines(ask("python3", "-m", "pip", "config", "list")) {
			key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
			config[key] = strings.ReplaceAll(strings.Trim(value, "'"), `\n`, " ")
		}
		get := func(key string) string {
			return cmp.Or(os.Getenv("PIP_"+strings.ToUpper(strings.ReplaceAll(key, "-", "_"))), config["install."+key], config["global."+key])
		}
		set("PIP_INDEX_URL", cmp.Or(get("index-url"), defaultPipIndex))
		set("PIP_EXTRA_INDEX_URL", get("extra-index-url"))
		set("PIP_FIND_LINKS", get("find-links"))
		set("PIP_TRUSTED_HOST", get("trusted-host"))
	case JavaScript, TypeScript:
		set("npm_config_registry", ask("npm", "config", "get", "registry"))
	}
	return r
}

var pipRequirement = regexp.MustCompile(`^[A-Za-z0-9][\w.-]*(\[[\w, .-]*\])?\s*([<>=!~][\w<>=!~.*+, ]*)?(;[^@/]*)?$`)

// fetchLine gives the command that downloads the dependencies without running any of their code, or
// nothing if there are none.
func (j *job) fetchLine(ctx context.Context) (string, error) {
	switch j.need.Language {
	case Go:
		if isFile(j.root, "vendor/modules.txt") {
			return "", nil
		}
		return "go list -mod=mod -buildvcs=false -deps -test ./... >/dev/null", nil
	case Rust:
		return "cargo fetch --offline 2>/dev/null || cargo fetch", nil
	case JavaScript, TypeScript:
		if strings.Contains(strings.ToLower(readText(j.root, "package.json")), `dependencies"`) {
			return "npm install --ignore-scripts --git=false --include=dev --no-audit --no-fund --omit-lockfile-registry-resolved", nil
		}
	case Python:
		var wanted []string
		for line := range strings.Lines(readText(j.root, "requirements.txt")) {
			line, _, _ = strings.Cut(line, "#")
			if line = strings.TrimSpace(line); line != "" && !pipRequirement.MatchString(line) {
				return "", flawf("fetch_failed", "requirements.txt may hold only names and versions, since a path, URL or option could run code: %q", line)
			} else if line != "" {
				wanted = append(wanted, quote(line))
			}
		}
		if j.o.RunTests && j.execute(ctx, "", `python3 -c 'import pytest' 2>/dev/null`, sandbox.Command{}, nil) != nil {
			wanted = append(wanted, "pytest")
		}
		if wanted != nil {
			return "rm -rf .deps && python3 -I -m pip install -q --only-binary :all: --target .deps " + strings.Join(wanted, " "), nil
		}
	}
	return "", nil
}

func (j *job) manifests() string {
	var all strings.Builder
	for _, name := range j.recipe.manifests {
		all.WriteString(name + "\n" + readText(j.root, name))
	}
	return all.String()
}

// fetch is the one step of a build that has network.
func (j *job) fetch(ctx context.Context) error {
	if j.need.Language == Python && j.fetched == j.manifests() {
		return nil // pip would install them all anew.
	}
	j.fetched = ""
	line, err := j.fetchLine(ctx)
	if err == nil && line != "" {
		if j.registry == nil {
			j.registry = j.findRegistry(j.need.Language)
			j.reporting.Lock()
			j.passwords = j.registry.passwords
			j.reporting.Unlock()
		}
		err = j.execute(ctx, "fetch_failed", line, sandbox.Command{Env: j.registry.env, Registries: j.registry.hosts}, nil)
	}
	if err == nil {
		j.fetched = j.manifests()
	}
	return err
}

// fetchIfChanged lets the model compile against what it has just listed. It gives what to tell it.
func (j *job) fetchIfChanged(ctx context.Context) string {
	if j.manifests() == j.tried {
		return ""
	}
	err := j.fetch(ctx)
	j.tried = j.manifests()
	if problem, ok := errors.AsType[*flaw](err); ok {
		j.log("The dependencies could not be fetched.", problem.message)
		return "The dependencies could not be fetched. " + problem.message
	}
	return ""
}
