package daemon

import (
	"path/filepath"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/store/statedir"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/shell"
)

// ownFiles lists what no tool may see: the state of this sidecar and of the user's others, and the
// files that hold its tokens and TLS key.
func (d *Daemon) ownFiles() []string {
	paths := []string{string(d.Dir), statedir.SocketFallback(), d.options.AgentTokenFile, d.options.OperatorTokenFile, d.options.TLS.Key}
	if base, err := statedir.Base(); err == nil {
		paths = append(paths, base)
	}
	for _, address := range d.options.Listen {
		if path, ok := strings.CutPrefix(address, "unix://"); ok {
			paths = append(paths, path)
		}
	}
	for i, path := range paths {
		if absolute, err := filepath.Abs(path); err == nil && path != "" {
			paths[i] = absolute
		}
	}
	return paths
}

func (d *Daemon) addShellTools() (err error) {
	redact := func(text string) string { return d.secrets.Redact(text) }
	d.Sandbox, err = sandbox.New(sandbox.Options{
		Settings: d.config.Sandbox, Workspace: d.Workspace, Dir: d.Dir.Path("sandbox"),
		Hidden: d.ownFiles(), HiddenLater: d.approvers.paths, Config: d.config.Path, Guard: d.guard, Redact: redact, Log: d.log, Probe: d.options.Probe,
	})
	if err != nil {
		return err
	}
	d.onClose(d.Sandbox.Close)
	// Only a tier that must be had holds up the start.
	if d.config.Sandbox.Mode.Confines() {
		if err := d.Sandbox.Status().Err; err != nil {
			return err
		}
	}
	if offer := d.Offered(); offer.To == tool.Nobody {
		d.log.Warn(offer.Why)
	} else {
		d.workers.Go(d.announceSandbox)
	}
	d.commands = shell.New(d.Sandbox, d.History, func(call *tool.Call, line string) []string { return d.Builder.Folders(call, line) })
	return d.catalog.Register(tool.Source{
		Kind: tool.Builtin, ID: "shell", Tools: d.commands.Tools(), OnSessionEnd: d.commands.CloseSession,
		Sandboxed: d.config.Sandbox.Mode != sandbox.Off, Offer: d.Offered(),
	})
}

func (d *Daemon) announceSandbox() {
	status := d.Sandbox.Status()
	if status.Defect != "" {
		d.log.Warn(status.Defect)
	}
	switch status.Tier {
	case sandbox.Full:
		d.log.Info("commands run in the sandbox", "tier", status.Tier)
	case sandbox.Landlock:
		d.log.Warn("commands run in a weaker sandbox", "tier", status.Tier, "not_enforced", strings.Join(status.NotEnforced, "; "), "why", status.Why)
		if path := d.Sandbox.Unguarded(d.Workspace, sandbox.Permissions{}); path != "" {
			d.log.Warn("every command needs approval, since this tier cannot protect a credential in the workspace; move it out", "path", path)
		}
	case sandbox.Off:
		d.log.Warn("commands run unconfined, since sandbox.mode is off")
	default:
		d.log.Warn("there is no sandbox, so every command needs approval", "why", status.Why)
	}
}
