package build

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/guard/egress"
	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
)

// A registry is where one language's packages come from, by the user's own settings and never by
// the project's. Even the defaults are asked of the toolchain.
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
	}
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
		proxies := b.o.Sandbox.GoProxy(true)
		set("GOPROXY", proxies)
		if own, _, _ := strings.Cut(sandbox.DefaultGoProxy(), ","); own != "" && strings.Contains(proxies, own) {
			r.add("https://storage.googleapis.com") // Go's own proxy redirects there for large modules.
		}
		if sums := strings.Fields(ask("go", "env", "GOSUMDB")); len(sums) > 0 && sums[0] != "off" {
			name, _, _ := strings.Cut(sums[0], "+")
			r.add("https://" + name + " " + strings.Join(sums[1:], " "))
		}
	case Rust:
		if mirrors := b.o.Sandbox.CargoSources(); mirrors != "" {
			r.add(mirrors)
		} else if domain := cargoDomain(); domain != "" {
			r.add("https://index." + domain + " https://static." + domain)
		}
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
		own, files := pipDefaults()
		index := cmp.Or(get("index-url"), own)
		set("PIP_INDEX_URL", index)
		if own != "" && strings.Contains(index+get("extra-index-url"), own) {
			r.add("https://" + files)
		}
		set("PIP_EXTRA_INDEX_URL", get("extra-index-url"))
		set("PIP_FIND_LINKS", get("find-links"))
		set("PIP_TRUSTED_HOST", get("trusted-host"))
	case JavaScript, TypeScript:
		set("npm_config_registry", ask("npm", "config", "get", "registry"))
	}
	return r
}

// pipDefaults asks pip for its own index, and for the host that keeps that index's files.
func pipDefaults() (index, files string) {
	index, files, _ = strings.Cut(ask("python3", "-I", "-c",
		"from pip._internal.models.index import PyPI; print(PyPI.simple_url, PyPI.file_storage_domain)"), " ")
	return index, files
}

// cargoDomain finds the domain of cargo's own registry, which no command prints. It gives cargo a
// proxy that notes where it wants to go and lets nothing through.
func cargoDomain() string {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	home, err := os.MkdirTemp("", "cargo")
	if err != nil {
		return ""
	}
	defer os.RemoveAll(home)
	l, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return ""
	}
	wanted := make(chan string, 1)
	proxy := &http.Server{ReadHeaderTimeout: time.Second, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case wanted <- r.URL.Hostname():
		default:
		}
		w.WriteHeader(http.StatusForbidden)
	})}
	go proxy.Serve(l) //nolint:errcheck // It ends with Close.
	defer proxy.Close()
	cmd := exec.CommandContext(ctx, "cargo", "search", "any")
	cmd.Dir, cmd.Env = "/", append(os.Environ(), "CARGO_HOME="+home, "CARGO_HTTP_PROXY=http://"+l.Addr().String(),
		"CARGO_NET_RETRY=0", "CARGO_NET_OFFLINE=false", "NO_PROXY=", "no_proxy=")
	if _ = cmd.Run(); len(wanted) == 0 { // It is meant to fail.
		return ""
	}
	domain, _ := strings.CutPrefix(<-wanted, "index.")
	return domain
}
