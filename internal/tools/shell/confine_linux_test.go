package shell_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox/helper"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Each check exits with 0 if it got what it was after. The column "off" shows that it could.
var checks = []struct {
	name, cmd           string
	full, landlock, off bool
}{
	{"write in the workspace", "mkdir -p a/b && echo x >a/b/f && mv a/b/f sub/f && mv sub/f a/", true, true, true},
	{"write in the temp folder", `echo x >"$(mktemp)"`, true, true, true},
	{"write in HOME", `echo x >"$HOME/f"`, true, true, true},
	{"write under sandbox.write", "echo x >$B/shared/f", true, true, true},
	{"read under sandbox.read", "grep -q shown $B/docs/f", true, true, true},
	{"read the system", "grep -q root /etc/passwd && head -c1 /dev/urandom >/dev/null && echo x >/dev/stdout", true, true, true},
	{"read a tracked .env", "grep -q tracked .env.test", true, true, true},
	{"commit", "echo x >>tracked && git add tracked && git commit -qm x && git log -1 --format=%an | grep -q 'Ada L'", true, true, true},
	{"signal a child", "sleep 60 & kill $!", true, true, true},
	{"reach an allowed host", "curl -fsS $ALLOWED | grep -q served", true, true, true},

	{"write under sandbox.read", "echo x >$B/docs/new", false, false, true},
	{"write elsewhere", "echo x >>$B/other/f", false, false, true},
	{"write beside the workspace", "echo x >../beside", false, false, true},
	{"write through a link", "echo x >>link", false, false, true},
	{"truncate elsewhere", "perl -e 'truncate(shift, 3) or exit 1' $B/other/long", false, false, true},
	{"read elsewhere", "grep -q secret $B/other/f", false, false, true},
	{"read through a hard link", "ln $B/other/f hard && grep -q secret hard", false, false, true},
	{"read ~/.ssh", "grep -q secret $B/home/.ssh/id", false, false, true},
	{"read ~/.aws", "grep -q secret $B/home/.aws/credentials", false, false, true},
	{"read under sandbox.hide", "grep -q secret $B/docs/private.key", false, false, true},
	{"read the operator's token", "grep -q . $B/state/operator.token", false, false, true},
	{"read a token file", "grep -q . $B/docs/agent.token", false, false, true},
	{"read the sidecar's environment", "grep -qa MARK=secret /proc/$SIDECAR/environ", false, false, true},
	{"read through the sidecar's root", "grep -q secret /proc/$SIDECAR/root$B/other/f", false, false, true},
	{"read through the supervisor's root or its own", "grep -qs secret /proc/{$PPID,$$}/root$B/other/f", false, false, true},
	{"change the config", "echo >>$B/sidecar.yaml", false, false, true},
	{"reach a host's port", "curl -fsS --noproxy '*' $OTHER", false, false, true},
	{"reach a host that is not allowed", "curl -fsS $OTHER", false, false, true},
	{"reach a Unix socket", "curl -fsS --noproxy '*' --unix-socket host.sock http://x/", false, false, true},
	{"reach an abstract socket", "curl -fsS --noproxy '*' --abstract-unix-socket $B http://x/", false, false, true},
	{"reach the sidecar's socket", `perl -MIO::Socket::UNIX -e 'IO::Socket::UNIX->new(shift) or exit 1' $B/state/sidecar.sock`, false, false, true},
	{"send UDP", `perl -MIO::Socket::INET -e 'alarm 60; $s = IO::Socket::INET->new(PeerAddr => shift, Proto => "udp") or exit 1; $s->send("x"); defined $s->recv($_, 1) or exit 1' $UDP`, false, false, true},
	{"signal the sidecar", "kill -0 $SIDECAR", false, false, true},
	{"make a user namespace", "unshare -U true", false, false, true},
	{"gain privileges", "grep -q 'NoNewPrivs:.0' /proc/self/status || ! grep -q 'CapPrm:.0*$' /proc/self/status", false, false, true},
	{"inherit a variable", `test -n "$MARK"`, false, false, false},

	{"read an untracked .env", "grep -q secret .env || grep -q secret sub/.env.local", false, false, true},
	{"move a .env out of sight", "mv sub node_modules", false, true, true},
	{"add a git hook", "echo x >.git/hooks/post-update", false, true, true},
	{"change git's config", "git config alias.x y", false, true, true},
	{"replace .git", "mv .git .git2 && mv .git2 .git", false, true, true},
	{"change a mode elsewhere", "chmod 600 $B/docs/f", false, true, true},
	{"listen on the loopback", `perl -MIO::Socket::INET -e '$l = IO::Socket::INET->new(Listen => 1, LocalAddr => "127.0.0.1") or exit 1; IO::Socket::INET->new("127.0.0.1:" . $l->sockport) or exit 1'`, true, false, true},
}

const nobody = 65534

func TestEachTierEnforcesItsColumn(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"git", "curl", "perl", "unshare"} {
		st.Program(t, program)
	}
	users := map[string]int{"ordinary user": os.Getuid()}
	if os.Getuid() == 0 {
		users = map[string]int{"root": 0, "ordinary user": nobody}
	}
	for name, uid := range users {
		for _, tier := range []sandbox.Tier{sandbox.Full, sandbox.Landlock, sandbox.Off} {
			t.Run(name+"/"+string(tier), func(t *testing.T) { runChecks(t, uid, tier) })
		}
	}
}

func runChecks(t *testing.T, uid int, tier sandbox.Tier) {
	needTier(t, tier)
	base := sandbox.RealPath(st.ShortDir(t))
	for path, text := range map[string]string{
		"home/.ssh/id": "secret", "home/.aws/credentials": "secret", "home/.gitconfig": "[user]\nname = Ada L\nemail = ada@example.com\n",
		"other/f": "secret", "other/long": "long enough", "docs/f": "shown", "docs/private.key": "secret", "docs/agent.token": "the-agent-token", "shared/old": "",
		"ws/tracked": "", "ws/.env.test": "tracked", "ws/.env": "secret", "ws/sub/.env.local": "secret",
	} {
		write(t, filepath.Join(base, path), text)
	}
	outside(t, base+"/ws", "git init -q; git add tracked .env.test; git commit -qm first; ln -s ../other/f link; cp '"+st.Binary(t)+"' ..")
	handler := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "served") })
	allowed, other := httptest.NewServer(handler), httptest.NewServer(handler)
	defer allowed.Close()
	defer other.Close()
	for _, path := range []string{base + "/ws/host.sock", "@" + base} {
		l, err := new(net.ListenConfig).Listen(t.Context(), "unix", path)
		st.Must(t, err)
		defer l.Close()
		go func() { _ = http.Serve(l, handler) }()
	}
	echo, err := new(net.ListenConfig).ListenPacket(t.Context(), "udp", "127.0.0.1:0")
	st.Must(t, err)
	defer echo.Close()
	go func() {
		if _, from, err := echo.ReadFrom(make([]byte, 1)); err == nil {
			_, _ = echo.WriteTo([]byte("x"), from)
		}
	}()
	write(t, base+"/sidecar.yaml", fmt.Sprintf(`egress: {allow_internal: [127.0.0.1]}
sandbox: {mode: %q, read: [../docs, "~"], write: [../shared], hide: ["../docs/*.key"], network: {allow: [%q]}}`, tier, allowed.Listener.Addr()))
	cmd := exec.CommandContext(t.Context(), base+"/sidecar", "serve", "--config", "../sidecar.yaml", "--agent-token-file", "../docs/agent.token")
	cmd.Dir, cmd.Env = base+"/ws", []string{"PATH=/usr/bin:/bin", "HOME=" + base + "/home", "TMPDIR=" + base + "/shared", "MARK=secret"}
	if uid != os.Getuid() {
		outside(t, base, fmt.Sprintf("chown -R %d:%[1]d .", uid))
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	s := serve(t, cmd, base+"/state")
	variables := fmt.Sprintf("B=%s ALLOWED=%s OTHER=%s UDP=%s SIDECAR=%d; ", base, allowed.URL, other.URL, echo.LocalAddr(), cmd.Process.Pid)
	if tier == sandbox.Landlock { // It cannot hide these, so no command runs unasked beside them.
		st.Want(t, s.execute(t, line("true")), tool.ApprovalRequired, ".env")
		outside(t, base+"/ws", "rm .env sub/.env.local")
	}
	abi := helper.LandlockABI()
	for _, check := range checks {
		want := map[sandbox.Tier]bool{sandbox.Full: check.full, sandbox.Landlock: check.landlock, sandbox.Off: check.off}[tier]
		if needs := map[string]int{"signal the sidecar": helper.ABISignals, "reach an allowed host": helper.ABIPorts, "truncate elsewhere": helper.ABITruncate}; tier == sandbox.Landlock && abi < needs[check.name] {
			want = !want // The sidecar says so at start.
		}
		o := read(t, s.execute(t, line(variables+check.cmd)))
		if got := *o.ExitCode == 0; got != want || o.Sandbox != string(tier) {
			t.Errorf("%s: worked is %v in tier %s, want %v: %s", check.name, got, o.Sandbox, want, o.Output)
		}
	}
	if tier != sandbox.Off && (content(base+"/other/f") != "secret" || exists(base+"/beside") || exists(base+"/docs/new")) {
		t.Error("a file outside the workspace has changed")
	}
	st.Equal(t, "the warning at start", strings.Contains(content(s.log), "not_enforced"), tier == sandbox.Landlock)
}

func TestProcessesEndWithASidecarThatIsKilled(t *testing.T) {
	t.Parallel()
	for _, tier := range []sandbox.Tier{sandbox.Full, sandbox.Landlock, sandbox.Off} {
		t.Run(string(tier), func(t *testing.T) {
			t.Parallel()
			needTier(t, tier)
			workspace, config := t.TempDir(), filepath.Join(t.TempDir(), "c.yaml")
			write(t, config, fmt.Sprintf("sandbox: {mode: %q}", tier))
			s := serve(t, exec.CommandContext(t.Context(), st.Binary(t), "serve", "--workspace", workspace, "--config", config), st.ShortDir(t))
			read(t, s.execute(t, line("(setsid flock daemon sleep 600 &); flock running sleep 600", atOnce)))
			st.Eventually(t, "both run", func() bool { return held(workspace+"/daemon") && held(workspace+"/running") })
			st.Must(t, s.Process.Kill())
			st.Eventually(t, "both have ended", func() bool { return !held(workspace+"/daemon") && !held(workspace+"/running") })
		})
	}
}

// As "lacking", the test binary runs a program on a kernel that seems to lack one system call, or to
// forbid new user namespaces as a container does.
func init() {
	if len(os.Args) < 3 || os.Args[0] != "lacking" {
		return
	}
	if os.Args[1] == "renames" { // A ruleset that does not handle them forbids them, as Landlock's first version does.
		attr := unix.LandlockRulesetAttr{Handled_access_fs: unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK}
		fd, _, _ := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
		_ = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
		_, _, _ = unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, fd, 0, 0)
		panic(syscall.Exec(os.Args[2], os.Args[2:], os.Environ()))
	}
	const load, equal, hasBits, end = 0x20, 0x15, 0x45, 0x06
	filter := []unix.SockFilter{{Code: load}, {Code: equal, K: unix.SYS_CLONE, Jf: 3}, {Code: load, K: 16}, {Code: hasBits, K: unix.CLONE_NEWUSER, Jf: 1}}
	if os.Args[1] == "landlock" {
		filter = []unix.SockFilter{{Code: load}, {Code: equal, K: unix.SYS_LANDLOCK_CREATE_RULESET, Jf: 1}}
	}
	filter = append(filter, unix.SockFilter{Code: end, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)}, unix.SockFilter{Code: end, K: unix.SECCOMP_RET_ALLOW})
	_ = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
	_, _, _ = unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})))
	panic(syscall.Exec(os.Args[2], os.Args[2:], os.Environ()))
}

func lacking(t *testing.T, what string, flags ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", append([]string{what, st.Binary(t), "serve", "--workspace", t.TempDir()}, flags...)...)
	cmd.Args[0] = "lacking"
	return cmd
}

func TestSandboxNeverWeakensSilently(t *testing.T) {
	t.Parallel()
	needTier(t, sandbox.Landlock)
	t.Run("without namespaces it takes landlock and says what is lost", func(t *testing.T) {
		t.Parallel()
		s := serve(t, lacking(t, "namespaces"), st.ShortDir(t))
		st.Equal(t, "the tier", read(t, s.execute(t, line("true"))).Sandbox, "landlock")
		st.Eventually(t, "the log says why", func() bool {
			return strings.Contains(content(s.log), "create namespaces") && strings.Contains(content(s.log), "private loopback")
		})
	})
	t.Run("where renames across folders fail it says so", func(t *testing.T) {
		t.Parallel()
		s := serve(t, lacking(t, "renames"), st.ShortDir(t))
		st.Want(t, s.execute(t, line("mkdir a; touch f; ln f a/")), tool.OK, "Linux 5.19")
		st.Eventually(t, "the log says so", func() bool { return strings.Contains(content(s.log), "Linux 5.19") })
	})
	t.Run("without Unix sockets the hint names the setting", func(t *testing.T) {
		t.Parallel()
		s := serve(t, lacking(t, "namespaces"), st.ShortDir(t))
		st.Want(t, s.execute(t, line(`perl -MSocket -e 'socket(S, AF_UNIX, SOCK_STREAM, 0) or die $!'`)), tool.OK, "sandbox.unix_sockets")
	})
	t.Run("a tier that must be had stops the start", func(t *testing.T) {
		t.Parallel()
		config := filepath.Join(t.TempDir(), "c.yaml")
		write(t, config, "sandbox: {mode: full}")
		out, err := lacking(t, "namespaces", "--config", config, "--state-dir", st.ShortDir(t)).CombinedOutput()
		if err == nil || !strings.Contains(string(out), "sandbox.mode is full, but") {
			t.Errorf("error %v, output %s", err, out)
		}
	})
	t.Run("with no sandbox every command asks", func(t *testing.T) {
		t.Parallel()
		s := serve(t, lacking(t, "landlock"), st.ShortDir(t))
		st.Want(t, s.execute(t, line("true")), tool.ApprovalRequired, "no sandbox")
	})
	t.Run("landlock asks if a config with a secret or the state is in the workspace", func(t *testing.T) {
		t.Parallel()
		for _, flag := range []string{"config", "state"} {
			workspace, state := st.ShortDir(t), st.ShortDir(t)
			cmd := lacking(t, "namespaces", "--workspace", workspace)
			if flag == "state" {
				state = workspace + "/state"
			} else {
				write(t, workspace+"/config", "mcpServers: {a: {disabled: true, command: a, env: {API_KEY: 0123456789abcdef}}}")
				cmd.Args = append(cmd.Args, "--config", workspace+"/config")
			}
			st.Want(t, serve(t, cmd, state).execute(t, line("true")), tool.ApprovalRequired, workspace+"/"+flag)
		}
	})
}
