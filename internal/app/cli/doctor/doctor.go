// Package doctor checks what a sidecar needs, and says how to mend each fault.
package doctor

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/app/config"
	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/build"
)

// Level is how bad a finding is.
type Level string

// A Fault is something that the config asks for and cannot have. A Warning is something that is missing.
const (
	OK      Level = "ok"
	Warning Level = "warning"
	Fault   Level = "fault"
)

// Finding is the outcome of one check.
type Finding struct {
	Level   Level  `json:"level"`
	Subject string `json:"subject"`
	Detail  string `json:"detail"`
	Fix     string `json:"fix,omitempty"`
}

type report []Finding

func (r *report) add(level Level, subject, detail, fix string) {
	if level == OK {
		fix = ""
	}
	*r = append(*r, Finding{level, subject, detail, fix})
}

// Examine starts the config's MCP servers, with a state of its own, and leaves a running sidecar alone.
func Examine(ctx context.Context, o daemon.Options) []Finding {
	var r report
	c := r.config(o)
	if c == nil {
		return r
	}
	if !c.Store.URL.IsZero() {
		if err := sqldb.Ping(ctx, c.Store.URL); err != nil {
			r.add(Fault, "store", err.Error(), "Check store.url, and that PostgreSQL accepts this user from this machine.")
		} else {
			r.add(OK, "store", "PostgreSQL answers", "")
		}
	}
	// A tier that must be had would stop the start, and hide the other findings.
	o.Log, o.EditConfig = slog.New(slog.DiscardHandler), func(c *config.Config) { c.Sandbox.Mode = sandbox.Off }
	err := daemon.Scratch(ctx, o, func(d *daemon.Daemon) error {
		r.sandbox(sandbox.Probe(c.Sandbox.Mode, string(d.Dir)))
		r.workspace(o.Workspace, d)
		r.servers(d.Sources())
		r.guards(c, d)
		return nil
	})
	if err != nil {
		r.add(Fault, "start", err.Error(), "Mend what the message names; `sidecar serve` would stop at it too.")
	}
	if reflect.DeepEqual(c.Builder, config.Defaults().Builder) {
		return r // Most sidecars build nothing, and need no toolchain.
	}
	for _, f := range build.Check(c.Builder) {
		switch {
		case f.OK:
			r.add(OK, "builder: "+f.Subject, cmp.Or(f.Detail, "available"), "")
		case f.Subject == "model" && !reflect.DeepEqual(c.Builder.Model, config.Defaults().Builder.Model):
			r.add(Fault, "builder: "+f.Subject, "cannot be used", f.Detail)
		default:
			r.add(Warning, "builder: "+f.Subject, "not available", f.Detail)
		}
	}
	return r
}

func (r *report) config(o daemon.Options) *config.Config {
	c, warnings, err := config.Load(o.ConfigFile)
	for _, warning := range warnings {
		r.add(Warning, "config", warning, "Change or remove it, if that is not what you meant.")
	}
	_, unasked := os.Stat(filepath.Join(o.Workspace, "sidecar.yaml"))
	switch {
	case err != nil:
		r.add(Fault, "config", strings.TrimPrefix(err.Error(), "config: "), "Mend the file, or name another with --config; `sidecar init` writes one.")
		return nil
	case o.ConfigFile != "":
		r.add(OK, "config", c.Path, "")
	case unasked == nil:
		r.add(Warning, "config", "sidecar.yaml is not used unasked, since a config starts programs", "Pass --config sidecar.yaml, or set SIDECAR_CONFIG.")
	default:
		r.add(OK, "config", "none, so the defaults hold", "")
	}
	for name, source := range c.Secrets {
		if source.Env != "" {
			name = source.Env
		}
		if os.Getenv(name) == "" {
			r.add(Fault, "secrets", name+" is not set", "Export it in the environment that starts the sidecar.")
		}
	}
	return c
}

func (r *report) sandbox(s sandbox.Status) {
	const fix = "Run on Linux 5.13 or later with unprivileged user namespaces (on Ubuntu: sysctl kernel.apparmor_restrict_unprivileged_userns=0)"
	switch {
	case s.Err != nil:
		r.add(Fault, "sandbox", s.Err.Error(), fix+", or set sandbox.mode: auto.")
	case s.Tier == sandbox.Full:
		r.add(OK, "sandbox", "the full tier works", "")
	case s.Tier == sandbox.Off:
		r.add(Warning, "sandbox", "it is off, so commands run unconfined and unasked", "Set sandbox.mode: auto.")
	case s.Tier == sandbox.None:
		r.add(Warning, "sandbox", "there is none, so every command needs approval: "+s.Why, fix+".")
	default:
		r.add(Warning, "sandbox", "the landlock tier does not enforce: "+strings.Join(s.NotEnforced, "; "), fix+", with sandbox.mode: auto.")
	}
	if s.Defect != "" {
		r.add(Warning, "sandbox", s.Defect, "Run on Linux 5.19 or later.")
	}
}

// fixes go by words in the reason why a server is down. The first that matches counts.
var fixes = [][2]string{
	{"its config needs", "Export that variable in the environment that starts the sidecar, or write ${NAME:-default}."},
	{"its entry in the config", "Correct that entry, or set disabled: true in it."},
	{"it needs a login", "Run that command."},
	{"its cwd", "Create that folder, or correct cwd; a relative one starts at the workspace."},
	{"cannot be started", "Install the program, or give its full path as command."},
	{"startup_timeout", "Run the command by hand to see what it waits for, or raise startup_timeout."},
	{"its process ended", "Run the command by hand. A server gets only a small environment, so name what it needs under env."},
	{"Unauthorized", "Check the credentials under headers."},
	{"", "Check its command or url, and that the server runs."},
}

func (r *report) servers(sources []tool.Source) {
	for _, s := range sources {
		if !s.IsService() {
			continue
		}
		if s.Kind == tool.API && s.Reason != "" {
			r.add(Fault, s.Name(), s.Reason, "Check its entry under apis, and that the service runs. `sidecar apis FILE` lists its operations.")
			continue
		}
		if s.State == tool.Up {
			r.add(OK, s.Name(), fmt.Sprintf("%d tools", len(s.Tools)), "")
			continue
		}
		for _, fix := range fixes {
			if strings.Contains(s.Reason, fix[0]) {
				r.add(Fault, s.Name(), s.Reason, fix[1])
				break
			}
		}
	}
}
