package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox/helper"
	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox/process"
	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox/rules"
)

// Status is what confines commands on this machine.
type Status struct {
	Tier Tier
	// Why says why no better tier was taken, unless that was the operator's choice.
	Why string
	// NotEnforced lists what the full tier would enforce and this one does not.
	NotEnforced []string
	// Defect says what ordinary work fails in this tier on this machine, if any does.
	Defect string
	// Err is set if the mode names a tier that does not work here.
	Err error

	abi int
}

const probeTimeout = 30 * time.Second

// Probe finds the tier for a mode by running a command in it. It works in a folder that it makes in
// dir, or among the temporary files if dir is empty.
func Probe(mode Tier, dir string) Status {
	status := Status{Tier: None, abi: helper.LandlockABI()}
	tiers := []Tier{mode}
	switch mode {
	case Off:
		status.Tier, tiers = Off, nil
	case Auto:
		tiers = []Tier{Full, Landlock}
	}
	var reasons []string
	for _, tier := range tiers {
		err := try(tier, status.abi, dir)
		if errors.Is(err, errNoRenames) {
			status.Defect, err = err.Error(), nil
		}
		if err == nil {
			status.Tier = tier
			break
		}
		reasons = append(reasons, fmt.Sprintf("the %s tier does not work here: %v", tier, err))
	}
	status.Why, status.NotEnforced = strings.Join(reasons, "; "), notEnforced(status.Tier, status.abi)
	if mode.Confines() && status.Tier != mode {
		status.Err = fmt.Errorf("sandbox.mode is %s, but %s. Set it to auto to take the best that works", mode, status.Why)
	}
	return status
}

func notEnforced(tier Tier, abi int) []string {
	switch tier {
	case Full:
		return nil
	case Landlock:
	default:
		return []string{"anything: commands run unconfined"}
	}
	gaps := []string{
		"hidden and read-only paths inside the workspace, while a command runs (its changes to them are taken back)",
		"a private loopback and process list",
		"the mode and times of the user's files outside the workspace",
	}
	if abi < helper.ABITruncate {
		gaps = append(gaps, "the truncation of files outside the workspace (Linux 6.2)")
	}
	if abi >= helper.ABIPorts {
		gaps = append(gaps, "which host a command reaches at the proxy's port, once any host is allowed")
	}
	if abi < helper.ABISignals {
		gaps = append(gaps, "signals to the user's other processes (Linux 6.12)")
	}
	return gaps
}

var errNoRenames = errors.New(`commands cannot rename or link a file into another folder ("Invalid cross-device link"), ` +
	"since Landlock forbids that before Linux 5.19; mv copies instead, but many build tools fail")

// trial must be able to write to its folder, and not to the one above it. It tries ln, which Landlock
// treats as a rename, since mv would fall back on copying.
const (
	trial         = "echo >yes && ! echo >../no || exit 1; mkdir a && ln yes same || exit 0; ln yes a/ || exit 18"
	noRenamesExit = 18
)

// try runs the trial command.
func try(tier Tier, abi int, parent string) error {
	switch {
	case runtime.GOOS != "linux":
		return errors.New("it needs Linux")
	case abi == 0:
		return errors.New("the kernel has no Landlock, or it is switched off")
	}
	dir, err := os.MkdirTemp(parent, "probe")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	inside := filepath.Join(RealPath(dir), "inside")
	if err := os.Mkdir(inside, 0o700); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	sv, err := process.StartSupervisor(ctx, tier == Full, helper.Limits{Processes: Defaults().MaxProcesses, Lifetime: probeTimeout})
	if err != nil {
		return err
	}
	defer sv.Close()
	system, links := rulesAt(rules.Toolchain, systemPaths)
	confinement, _ := append(system, rules.Rule{Path: inside, Effect: rules.Open}).Sorted().Confinement(disk{}, tier == Full, inside, links)
	job := helper.Job{Path: "/bin/sh", Args: []string{"sh", "-c", trial}, Env: []string{"PATH=/usr/bin:/bin:/run/current-system/sw/bin"}, Dir: inside, Confinement: confinement}
	p := process.New(io.Discard)
	if err := sv.Start(ctx, p, &job); err != nil {
		return err
	}
	select {
	case <-p.Exited():
	case <-ctx.Done():
		return errors.New("a trial command did not end")
	}
	if p.ExitCode() == noRenamesExit {
		return errNoRenames
	}
	if code := p.ExitCode(); code != 0 {
		return fmt.Errorf("a trial command exited with %d", code)
	}
	return nil
}

// UnixSockets reports whether confined commands can make Unix sockets.
func (s *Sandbox) UnixSockets() bool {
	status := s.Status()
	return status.Tier == Full && (status.abi >= helper.ABISockets || s.o.UnixSockets)
}
