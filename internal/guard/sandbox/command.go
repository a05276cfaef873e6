package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/guard/egress"
	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox/helper"
	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox/process"
	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox/rules"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// Command is a program to start. The Sandbox does what it is told: asking the operator is the caller's job.
type Command struct {
	// Commands with the same Session and Root share a temp folder and a loopback.
	Session string
	// Root is the folder that the command may write to, and Dir where it starts. Both are resolved.
	Root, Dir string
	// Args starts with the program's absolute path.
	Args []string
	// Env is added to the environment, as NAME=VALUE.
	Env []string
	// TTY gives the command a terminal. Without one its input is empty.
	TTY bool
	// Pipeline says that the program is bash, and that Process.PipeCodes will be asked.
	Pipeline bool
	// Outside runs the command unconfined.
	Outside bool
	Extra   Permissions
	// Registries are hosts from the user's own settings. Unlike others, they may be internal.
	Registries egress.Hosts
	// Ports are added to NetworkSettings.Ports.
	Ports []int
	// Output gets what the command and its children print. It must not block.
	Output io.Writer
	// Watch, if set, is called last before the command starts. What it returns is run like Process.Tidy, after the
	// sandbox's own. The Protection is nil for a command that is not confined.
	Watch func(*Process, *Protection) func(last bool)
}

// Permissions widen the sandbox for one command.
type Permissions struct {
	// Read and Write hold resolved paths.
	Read, Write []string
	Hosts       egress.Hosts
	// ReadOnlyHome narrows it instead: the command can leave nothing in the home folder that all commands share.
	ReadOnlyHome bool
}

// Process is a command that was started, and the Tier that confines it.
type Process struct {
	*process.Process
	Tier Tier

	// rules is nil for a command that is not confined.
	rules      rules.List
	protection *Protection
	pipeCodes  func() []string
}

// Hides reports whether the command finds an empty file or folder, or nothing, in place of a resolved path.
func (p *Process) Hides(path string) bool {
	return p.rules != nil && p.rules.At(path) == Hidden && mayExist(path)
}

// PipeCodes gives the exit code of each command in the last pipeline, or nil if they are not known. It may be
// called once Exited is closed.
func (p *Process) PipeCodes() []string {
	if p.pipeCodes == nil {
		return nil
	}
	return p.pipeCodes()
}

// ErrTooMany is the cause of a refusal to start one command more.
var ErrTooMany = errors.New("too many commands are running")

// Openable resolves a path that a command under root asks for, or says why no grant can open it.
func (s *Sandbox) Openable(root, path string, write bool) (string, error) {
	resolved := RealPath(s.absolute(root, path))
	for _, r := range s.ownNow(root) {
		if Within(r.Path, resolved) && (write || r.Effect == rules.Hide) && (!Within(r.Path, root) || !Within(root, resolved)) {
			return "", fmt.Errorf("%q belongs to the sidecar, and cannot be opened to a command", path)
		}
	}
	if write && (Within("/proc", resolved) || Within("/sys", resolved) || resolved == "/") {
		return "", fmt.Errorf("writing to %q would undo the sandbox; name a narrower path, or ask for require_escalated", path)
	}
	if !exists(resolved) {
		return "", fmt.Errorf("%q does not exist; name the folder that will hold it", path)
	}
	return resolved, nil
}

// Start returns once the command runs. If it fails, the command has not run. ctx bounds only the start.
// Where the tier is None or Off, every command runs unconfined.
func (s *Sandbox) Start(ctx context.Context, c Command) (*Process, error) {
	status := s.Status()
	if status.Err != nil {
		return nil, status.Err
	}
	p := &Process{Process: process.New(c.Output), Tier: status.Tier}
	if c.Outside && p.Tier != Off {
		p.Tier = None
	}
	job := &helper.Job{Path: c.Args[0], Args: slices.Clone(c.Args), Dir: c.Dir, TTY: c.TTY}
	job.Args[0] = filepath.Base(job.Path)
	sp, err := s.enter(spaceKey{c.Session, c.Root})
	if err != nil {
		return nil, err
	}
	defer sp.mu.Unlock()
	sv, err := sp.supervisor(ctx, p.Tier)
	if err != nil {
		return nil, err
	}
	env := maps.Clone(s.environments[p.Tier.Confines()]())
	if p.Tier.Confines() {
		if job.Confinement, err = s.confine(ctx, sp, sv, p, c, env); err != nil {
			return nil, err
		}
	}
	env["PWD"] = c.Dir
	for _, entry := range c.Env {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	job.Env = env.list()
	if c.Watch != nil {
		tidy, watch := p.Tidy, c.Watch(p, p.protection)
		p.Tidy = func(last bool) {
			tidy(last)
			watch(last)
		}
	}
	var disks diskWatch
	disks, job.MaxFileSize = newDiskWatch(s.o.MaxDiskMB<<20, c.Root, s.o.Dir)
	if err := sv.Start(ctx, p.Process, job); err != nil {
		return nil, err
	}
	disks.follow(p)
	return p, nil
}

// confine works out a command's rules from what is on disk at this moment, and adds to its environment.
func (s *Sandbox) confine(ctx context.Context, sp *space, sv *process.Supervisor, p *Process, c Command, env environment) (*helper.Confinement, error) {
	gitIgnore, err := s.makeHome()
	if err != nil {
		return nil, err
	}
	if exists(filepath.Join(c.Root, "Cargo.toml")) || exists(filepath.Join(c.Dir, "Cargo.toml")) {
		s.seedCargo()
	}
	found, err := s.survey(c.Root, maxSurveyed)
	if err == nil && sp.runDir.mendCopies(c.Root, found.gitDirs) {
		found, err = s.survey(c.Root, maxSurveyed)
	}
	if err := errors.Join(err, s.markHidden(found.credentials), os.MkdirAll(sp.temp, 0o700), os.MkdirAll(sp.runDir.dir, 0o700), os.MkdirAll(s.home, 0o700)); err != nil {
		return nil, err
	}
	rs := s.rulesFor(c.Root, found.rules, c.Extra)
	if p.Tier == Full {
		if err := noteUnread(p, c.Root, found); err != nil {
			return nil, err
		}
		completeGitDirs(c.Root, found.gitDirs)
		p.Tidy = func(bool) {
			sp.runDir.mergeGitConfigs(p, sp.temp+".gitconfig")
			for _, name := range removeRedirects(c.Root, found.gitDirs) {
				p.Note("The sandbox removed %s, which would give git other hooks and another config.", name)
			}
		}
		p.rules = rs
	}
	p.protection = protectionOf(c.Root, rs, p.Tier)
	confinement, temp := rs.Confinement(disk{}, p.Tier == Full, sp.temp, s.fixed().links)
	confinement.UnixSockets = s.UnixSockets()
	env["TMPDIR"] = temp
	if covers := rules.IgnoreCovers(confinement, c.Root, workTree); covers != "" {
		confinement.GitIgnore = gitIgnore + "\n" + covers
		env.addGitConfig("core.excludesFile", helper.GitIgnorePath)
	}
	if err := s.connect(ctx, sv, p, c, confinement, env); err != nil {
		return nil, err
	}
	runPath := sp.runDir.mount(confinement)
	errs := []error{s.furnishMaven(sp.runDir, runPath, env)}
	if p.Tier == Full {
		errs = append(errs, sp.runDir.draftGitConfigs(confinement, rs, found.configDirs(), env))
	}
	if c.Pipeline && env["BASH_ENV"] == "" {
		errs = append(errs, sp.runDir.watchPipe(p, runPath, env))
	}
	return confinement, errors.Join(errs...)
}

// noteUnread tells a command of the folders that are hidden because nobody knows what is in them.
func noteUnread(p *Process, root string, found findings) error {
	for path := range found.unread {
		dir := reachable(path)
		if dir == root {
			return fmt.Errorf("%s cannot be listed, so what it holds cannot be protected; restore its mode with chmod u+rwx", root)
		}
		p.Note(`The folder %q cannot be listed, so it is hidden and looks empty. To restore it, run chmod u+rwx on it with "require_escalated".`, text.Clip(dir, 300))
	}
	return nil
}

// connect opens the part of the network that a command may use.
func (s *Sandbox) connect(ctx context.Context, sv *process.Supervisor, p *Process, c Command, confinement *helper.Confinement, env environment) error {
	p.Hosts, p.Registries = slices.Concat(c.Extra.Hosts, c.Registries), c.Registries
	if c.Root == s.o.Workspace { // A build has no share in the workspace's network.
		p.Hosts = append(p.Hosts, s.o.Network.Allow...)
	}
	if p.Tier == Full {
		confinement.MaxTasks = uint64(s.o.MaxProcesses) * tasksPerProcess
	} else {
		confinement.Bind = slices.Concat(s.o.Network.Ports, c.Ports)
		confinement.Connect = slices.Clone(confinement.Bind)
		if len(p.Hosts)+len(confinement.Bind) == 0 {
			return nil // With no port open, seccomp can refuse sockets altogether.
		}
		if s.Status().abi < helper.ABIPorts {
			confinement.Bind, confinement.Connect = nil, nil
			p.Note("The command had no network at all: the landlock tier needs Linux 6.7 to open a part of it.")
			return nil
		}
	}
	proxy, err := sv.Proxy(ctx, s.o.Guard)
	if err != nil {
		return fmt.Errorf("start the proxy: %w", err)
	}
	if p.Tier == Landlock {
		confinement.Connect = append(confinement.Connect, proxy.Port())
	}
	for _, registry := range c.Registries {
		host, portText, _ := net.SplitHostPort(registry.String())
		switch port, _ := strconv.Atoi(portText); {
		case !slices.Contains(process.LoopbackNames, host):
		case p.Tier == Full:
			proxy.Forward(ctx, p.Process, registry.String(), port)
		default:
			confinement.Connect = append(confinement.Connect, port)
		}
	}
	proxy.Announce(p.Process, env)
	return nil
}

// tasksPerProcess turns the cap on processes into one on threads, which the kernel counts.
const tasksPerProcess = 16
