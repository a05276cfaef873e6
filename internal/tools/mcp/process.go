package mcp

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// ParentVariable tells a server the workspace of the sidecar that started it, so that `sidecar mcp`
// in a sidecar's own config does not call itself for ever.
const ParentVariable = "SIDECAR_PARENT"

// baseEnv is all that a server inherits of the sidecar's environment.
var baseEnv = []string{
	"PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TMPDIR", "TZ", "LANG", "LC_ALL", "LC_CTYPE",
	"XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS",
	"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_USE_ENV_PROXY",
	"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "all_proxy", "no_proxy",
}

const (
	stderrTail = 2 << 10
	// stopGrace is how long a server has to exit at the end of its input, and again after SIGTERM.
	stopGrace = time.Second
)

// process is a server's program, in a process group of its own.
type process struct {
	cmd           *exec.Cmd
	group         int
	stdin, stdout *os.File
	// exited is closed once the program has ended and the rest of its group has been killed.
	exited chan struct{}

	mu     sync.Mutex
	stderr string
}

func startProcess(s Server, workspace string) (*process, error) {
	p := &process{cmd: exec.Command(s.Command, s.Args...), exited: make(chan struct{})} //nolint:noctx // stop ends it.
	if p.cmd.Dir = cmp.Or(s.Cwd, workspace); !filepath.IsAbs(p.cmd.Dir) {
		p.cmd.Dir = filepath.Join(workspace, s.Cwd)
	}
	// Start would blame the program for a folder that is missing.
	if info, err := os.Stat(p.cmd.Dir); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("its cwd %s is not a folder", p.cmd.Dir)
	}
	p.cmd.Env = []string{ParentVariable + "=" + workspace}
	for _, name := range baseEnv {
		if value, ok := os.LookupEnv(name); ok {
			p.cmd.Env = append(p.cmd.Env, name+"="+value)
		}
	}
	for name, value := range s.Env {
		p.cmd.Env = append(p.cmd.Env, name+"="+value)
	}
	childIn, stdin, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer childIn.Close()
	stdout, childOut, err := os.Pipe()
	if err != nil {
		stdin.Close()
		return nil, err
	}
	defer childOut.Close()
	p.stdin, p.stdout = stdin, stdout
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = childIn, childOut, p
	group, release := startWatchdog()
	p.cmd.SysProcAttr, p.cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true, Pgid: group}, 200*time.Millisecond
	if err := p.cmd.Start(); err != nil {
		release()
		stdin.Close()
		stdout.Close()
		return nil, fmt.Errorf("it cannot be started: %w", err)
	}
	p.group = cmp.Or(group, p.cmd.Process.Pid)
	go func() {
		_ = p.cmd.Wait() // The state stays in cmd.
		p.signal(syscall.SIGKILL)
		release()
		// A grandchild that left the group may hold the pipe open for ever.
		_ = stdout.SetReadDeadline(time.Now().Add(stopGrace))
		close(p.exited)
	}()
	return p, nil
}

// startWatchdog starts a new process group with a shell that kills that group when its input ends,
// which it does even if the sidecar is killed. Where there is no shell, the group is 0.
func startWatchdog() (group int, release func()) {
	cmd := exec.Command("/bin/sh", "-c", `trap '' TERM INT HUP; read -r _; kill -s KILL 0`) //nolint:noctx // release ends it.
	cmd.Dir, cmd.Env, cmd.SysProcAttr = "/", []string{}, &syscall.SysProcAttr{Setpgid: true}
	input, err := cmd.StdinPipe()
	if err != nil || cmd.Start() != nil {
		return 0, func() {}
	}
	return cmd.Process.Pid, func() {
		input.Close()
		_ = cmd.Wait() // It ends by a signal.
	}
}

func (p *process) signal(sig syscall.Signal) {
	_ = syscall.Kill(-p.group, sig)
	_ = p.cmd.Process.Signal(sig) // In case it has left the group.
}

// Write keeps the tail of the program's standard error.
func (p *process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stderr = text.Tail(p.stderr+string(data), 4*stderrTail)
	return len(data), nil
}

// explain adds the tail of standard error to a reason. redact comes before the cut.
func (p *process) explain(reason string, redact func(string) string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if tail := strings.TrimSpace(text.Tail(redact(p.stderr), stderrTail)); tail != "" {
		return reason + "; its standard error ends:\n" + text.Valid(tail)
	}
	return reason
}

// stop ends the program and its group, gently at first.
func (p *process) stop() {
	p.stdin.Close()
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		select {
		case <-p.exited:
			return
		case <-time.After(stopGrace):
			p.signal(sig)
		}
	}
	<-p.exited
}
