package daemon

import (
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/toolsidecar/toolsidecar/internal/app/config"
	"github.com/toolsidecar/toolsidecar/internal/serve/webhook"
)

// approverTokens holds the token file of each approver, by name.
type approverTokens struct {
	mu    sync.Mutex
	files map[string]*tokenFile
	// faults holds what was last logged of each.
	faults map[string]string
}

func (a *approverTokens) paths() (all []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, f := range a.files {
		all = append(all, f.path)
	}
	slices.Sort(all)
	return all
}

// followApprovers makes a new approver, or a rotated token of one, count from the next request on.
func (d *Daemon) followApprovers() error {
	load := func(c *config.Config) {
		files := map[string]*tokenFile{}
		for name, approver := range c.Chain.Approvers {
			files[name] = &tokenFile{path: approver.TokenFile}
			if !filepath.IsAbs(approver.TokenFile) {
				files[name].path = filepath.Join(filepath.Dir(c.Path), approver.TokenFile)
			}
		}
		d.approvers.mu.Lock()
		d.approvers.files, d.approvers.faults = files, map[string]string{}
		d.approvers.mu.Unlock()
		d.approverTokens()
	}
	load(d.config)
	d.onReload = append(d.onReload, load)
	d.Tokens.Approvers = d.approverTokens
	return nil
}

// approverTokens gives the tokens that are in force. One that two parties hold names neither.
func (d *Daemon) approverTokens() map[string]string {
	own, a := d.Tokens.Latest(), &d.approvers
	a.mu.Lock()
	defer a.mu.Unlock()
	holders := map[string]int{own.Agent: 1, own.Operator: 1}
	for _, f := range a.files {
		before := f.token
		f.refresh()
		// Unlike the two roles, an approver can be done without, so taking their token away ends it.
		if info, err := os.Stat(f.path); err != nil || info.Size() == 0 {
			f.token, f.read = "", version{}
		}
		if f.token != before && f.token != "" {
			d.secrets.Add(f.token)
		}
		holders[f.token]++
	}
	inForce := map[string]string{}
	for name, f := range a.files {
		fault := ""
		switch {
		case f.token == "":
			fault = "an approver cannot log in, because the token_file is missing, empty or unreadable"
		case holders[f.token] > 1:
			fault = "an approver's token is somebody else's too, and so does not name them; give each their own"
		default:
			inForce[name] = f.token
		}
		if fault != "" && fault != a.faults[name] {
			d.log.Warn(fault, "approver", name, "file", f.path)
		}
		a.faults[name] = fault
	}
	return inForce
}

func (d *Daemon) startWebhook() error {
	sender := &webhook.Sender{Queue: d.Store.Outbox, Console: d.handlers.ConsoleURL, Log: d.log}
	var start sync.Once
	apply := func(c *config.Config) {
		hook := c.Chain.Approval.Webhook
		sender.Settings.Store(hook)
		d.Store.Outbox.Switch(hook != nil)
		if hook != nil {
			start.Do(func() { d.workers.Go(func() { sender.Run(d.life) }) })
		}
	}
	apply(d.config)
	d.onReload = append(d.onReload, apply)
	return nil
}
