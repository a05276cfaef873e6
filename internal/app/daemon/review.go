package daemon

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/toolsidecar/toolsidecar/internal/app/config"
	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/interceptor"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/store/statedir"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// maxPolicyNotes is the most lines that one review of the policy logs of each kind.
const maxPolicyNotes = 100

// reviewPolicy logs the patterns that match no tool, once the tools are known, and what each reload changes.
func (d *Daemon) reviewPolicy() error {
	inForce := &d.config.Chain.Policy
	d.workers.Go(func() {
		if d.firstCall != nil {
			select {
			case <-d.firstCall:
			case <-d.life.Done():
				return
			}
		}
		if d.catalog.Ready(d.life) == nil {
			d.WarnOfUnmatched()
		}
	})
	d.onReload = append(d.onReload, func(c *config.Config) {
		for _, change := range firstNotes(inForce.Changes(&c.Chain.Policy)) {
			d.log.Info("the policy changed: " + change)
		}
		inForce = &c.Chain.Policy
		d.warnOfUnmatched(inForce)
	})
	d.onClose(d.rememberFunctions)
	return nil
}

// awaitFirstCall returns an observer that closes d.firstCall.
func (d *Daemon) awaitFirstCall() interceptor.Observer {
	d.firstCall = make(chan struct{})
	arrived := sync.OnceFunc(func() { close(d.firstCall) })
	return func(ctx context.Context) (context.Context, func(journal.Record, *tool.Spec)) {
		arrived()
		return ctx, func(journal.Record, *tool.Spec) {}
	}
}

// WarnOfUnmatched logs the patterns that match no tool, in the policy that the sidecar started with.
func (d *Daemon) WarnOfUnmatched() { d.warnOfUnmatched(&d.config.Chain.Policy) }

func (d *Daemon) warnOfUnmatched(p *policy.Policy) {
	if len(p.Rules) == 0 {
		return
	}
	remembered, _ := os.ReadFile(d.Dir.Path(statedir.Functions)) // Without it there are only more warnings.
	names := strings.Fields(string(remembered))
	for _, source := range d.Sources() {
		for _, t := range source.Tools {
			names = append(names, t.Spec().Name)
		}
	}
	for _, warning := range firstNotes(p.Unmatched(names)) {
		d.log.Warn(warning)
	}
}

// rememberFunctions notes the names of the agents' own functions, which the next start cannot know yet.
func (d *Daemon) rememberFunctions() error {
	var names []string
	for _, source := range d.Sources() {
		if source.Kind != tool.Hosted {
			continue
		}
		for _, t := range source.Tools {
			names = append(names, t.Spec().Name)
		}
	}
	if names != nil {
		slices.Sort(names)
		_ = d.Dir.Write(statedir.Functions, strings.Join(slices.Compact(names), "\n")+"\n") // Its loss costs only warnings.
	}
	return nil
}

func firstNotes(notes []string) []string {
	if len(notes) <= maxPolicyNotes {
		return notes
	}
	return append(notes[:maxPolicyNotes], fmt.Sprintf("and %d more like these", len(notes)-maxPolicyNotes))
}
