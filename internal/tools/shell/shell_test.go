package shell_test

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func session(id string) st.CallOption { return st.In(&pb.Session{Id: id}) }

func TestFailingCommandIsAnOKResultAndRunsOnce(t *testing.T) {
	t.Parallel()
	s := start(t, "")
	result := s.Execute("exec_command", line("echo x >>runs; echo out; echo err >&2; exit 3"), st.Attempts(5))
	o := read(t, result)
	st.Equal(t, "text", result.GetText(), "out\nerr\n[Exit code 3.]")
	st.Equal(t, "outcome", fmt.Sprint(o.Output, *o.ExitCode, " ", o.Sandbox), "out\nerr\n3 full")
	st.Equal(t, "runs", content(s.Workspace+"/runs"), "x\n")
	st.Want(t, s.Execute("exec_command", line("kill -9 $$")), tool.OK, "Exit code 137")
}

func TestArgumentsShapeTheCommand(t *testing.T) {
	t.Parallel()
	s := start(t, "sandbox: {env: [GREETING=hello]}")
	write(t, s.Workspace+"/sub dir/f", "")
	for arguments, want := range map[string]string{
		line("pwd", args{"workdir": "sub dir"}):                            s.Workspace + "/sub dir\n",
		line("ls", args{"workdir": s.Workspace + "/sub dir"}):              "f\n",
		line("echo $0", args{"shell": "/bin/sh"}):                          "sh\n",
		line("shopt -q login_shell && echo yes", args{"login": true}):      "yes\n",
		line("tty -s && echo yes >/dev/stdout; tty", args{"tty": true}):    "yes\n/dev/console\n",
		line("echo $GREETING", args{"sandbox_permissions": "USE_DEFAULT"}): "hello\n",
		line("seq 1000", args{"max_output_tokens": 2}):                     "1\n2\n\n[3885 bytes of output are left out here.]\n000\n",
	} {
		st.Equal(t, arguments, read(t, s.Execute("exec_command", arguments)).Output, want)
	}
}

func TestFaultyCallsAreRefusedBeforeAnybodyIsAsked(t *testing.T) {
	t.Parallel()
	s := start(t, "")
	widen := func(permissions args) args {
		return args{"sandbox_permissions": "with_additional_permissions", "additional_permissions": permissions}
	}
	for arguments, want := range map[string]string{
		line("true", args{"workdir": "missing"}):                                  "not a folder",
		line("true", args{"workdir": ".."}):                                       "outside the workspace",
		line("true", args{"shell": "no-such-shell"}):                              "not installed",
		line("echo \x00"):                                                         "NUL",
		line(strings.Repeat(":", 200_000)):                                        "write_file",
		line("true", args{"sandbox_permissions": "root"}):                         "require_escalated",
		line("true", args{"additional_permissions": args{"fs_read": []any{"/"}}}): "with_additional_permissions",
		line("true", widen(args{})):                                               "fs_read",
		line("true", widen(args{"fs_write": []any{"/no/such"}})):                  "does not exist",
		line("true", widen(args{"fs_read": []any{string(s.Dir)}})):                "belongs to the sidecar",
		line("true", widen(args{"network": []any{"http://a b/"}})):                "additional_permissions.network",
	} {
		st.Want(t, s.Execute("exec_command", arguments), tool.Refused, want)
	}
}

func TestRunningCommandTakesInputAndIsWaitedFor(t *testing.T) {
	t.Parallel()
	s := start(t, "")
	o := read(t, s.Execute("exec_command", line(`read name; echo "hello $name"; exit 4`, atOnce, args{"tty": true})))
	if o.SessionID == 0 || o.ExitCode != nil {
		t.Fatalf("outcome of a running command: %+v", o)
	}
	st.Want(t, s.Execute("write_stdin", input(strconv.Itoa(o.SessionID), "", atOnce)), tool.OK, "Still running")
	st.Want(t, s.Execute("write_stdin", input(o.SessionID, "x"), session("other")), tool.Refused, "No command has that session_id")
	st.Want(t, s.Execute("write_stdin", input(o.SessionID, "Ada\n")), tool.OK, "hello Ada\n[Exit code 4.]")
	st.Want(t, s.Execute("write_stdin", input(o.SessionID, "")), tool.Refused, "none is running")
}

func TestPollsOfAQuietCommandAreNoLoop(t *testing.T) {
	t.Parallel()
	s := st.Start(t, st.Config("{sandbox: {mode: 'off'}, limits: {repeats: 2}}"))
	id := read(t, s.Execute("exec_command", line("until test -e go; do sleep 0.01; done; echo done", atOnce))).SessionID
	for range 5 {
		st.Want(t, s.Execute("write_stdin", input(id, "", atOnce)), tool.OK, "Still running")
	}
	write(t, s.Workspace+"/go", "")
	st.Want(t, s.Execute("write_stdin", input(id, "")), tool.OK, "done\n[Exit code 0.]")
}

func TestCtrlCStopsACommand(t *testing.T) {
	t.Parallel()
	s := start(t, "")
	for cmd, tty := range map[string]bool{"flock lock sleep 600": true, "flock lock sleep 601": false, "trap '' INT; flock lock sleep 600": false} {
		id := read(t, s.Execute("exec_command", line(cmd, atOnce, args{"tty": tty}))).SessionID
		st.Eventually(t, "it runs", func() bool { return held(s.Workspace + "/lock") })
		if !tty {
			st.Want(t, s.Execute("write_stdin", input(id, "text")), tool.Refused, `"tty": true`)
		}
		st.Want(t, s.Execute("write_stdin", input(id, "\x03")), tool.OK, "Exit code 13")
		st.Eventually(t, "it has ended", func() bool { return !held(s.Workspace + "/lock") })
	}
}

func TestBackgroundChildDoesNotHoldTheCall(t *testing.T) {
	t.Parallel()
	s := start(t, "")
	o := read(t, s.Execute("exec_command", line("(until test -e go; do sleep 0.01; done; echo late; flock lock sleep 600) & echo early")))
	if o.Output != "early\n" || o.ExitCode == nil || o.SessionID != 0 {
		t.Fatalf("outcome: %+v", o)
	}
	write(t, s.Workspace+"/go", "")
	st.Eventually(t, "the child goes on", func() bool { return held(s.Workspace + "/lock") })
	st.Want(t, s.Execute("write_stdin", input(o.Background, "\x03")), tool.OK, "late\n[Exit code 0.]")
	st.Equal(t, "the child runs", held(s.Workspace+"/lock"), false)
}

func TestNothingWaitsForAPerson(t *testing.T) {
	t.Parallel()
	st.Program(t, "git")
	s := start(t, "")
	outside(t, s.Workspace, "git init -q; git config user.name a; git config user.email a@example.com; seq 500 >f; git add f; git commit -qm first")
	st.Want(t, s.Execute("exec_command", line("git log -p; git commit --allow-empty", args{"tty": true})), tool.OK, "+500", "empty commit message", "Exit code 1")
	st.Want(t, s.Execute("exec_command", line("cat; read answer")), tool.OK, "Exit code 1")
}

func TestGigabytesOfOutputUseBoundedMemory(t *testing.T) {
	st.NotQuick(t, "reads 2 GiB of output")
	s := start(t, "")
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	result := s.Execute("exec_command", line("echo first; head -c 2G /dev/zero; echo; echo last"))
	runtime.ReadMemStats(&after)
	st.Want(t, result, tool.OK, "first\n", "last\n[Exit code 0.]")
	if o := read(t, result); !strings.HasPrefix(o.Output, "first") || !strings.HasSuffix(o.Output, "last\n") {
		t.Error("output_json lacks an end of the output")
	}
	if grown := int64(after.HeapSys) - int64(before.HeapSys); grown > 200<<20 {
		t.Errorf("the heap grew by %d MiB", grown>>20)
	}
}

func TestBrokenAndSplitCharactersDoNoHarm(t *testing.T) {
	t.Parallel()
	s := start(t, "")
	st.Equal(t, "output", succeed(t, s, `printf 'a\xff\x00b\xe2\x82'`), "a\uFFFD\x00b\uFFFD")
	o := read(t, s.Execute("exec_command", line(`printf 'x\xe2\x82'; until test -e go; do sleep 0.01; done; printf '\xac'`, atOnce)))
	all := o.Output
	st.Eventually(t, "the first half is out", func() bool {
		all += read(t, s.Execute("write_stdin", input(o.SessionID, "", atOnce))).Output
		return all != ""
	})
	write(t, s.Workspace+"/go", "")
	st.Equal(t, "output", all+read(t, s.Execute("write_stdin", input(o.SessionID, ""))).Output, "x€")
}

func TestCloseSessionEndsItsProcessesOnly(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"auto", "'off'"} {
		s := start(t, "sandbox: {mode: "+mode+"}")
		for _, id := range []string{"a", "b"} {
			succeed(t, s, "(setsid flock "+id+" sleep 600 >/dev/null 2>&1 &)", session(id))
			st.Eventually(t, "the daemon runs", func() bool { return held(s.Workspace + "/" + id) })
		}
		_, err := s.Client.CloseSession(t.Context(), &pb.CloseSessionRequest{SessionId: "a"})
		st.Must(t, err)
		st.Equal(t, "a and b run", fmt.Sprint(held(s.Workspace+"/a"), held(s.Workspace+"/b")), "false true")
		s.Stop()
		st.Equal(t, "b runs", held(s.Workspace+"/b"), false)
	}
}

func TestTempIsPerSessionAndHomeLasts(t *testing.T) {
	t.Parallel()
	s := start(t, "")
	succeed(t, s, "echo a >/tmp/f; echo a >~/f", session("a"))
	succeed(t, s, "test -e $TMPDIR/f", session("a"))
	succeed(t, s, "test ! -e /tmp/f && test -e ~/f", session("b"))
	s.Restart()
	succeed(t, s, "test ! -e /tmp/f && test -e ~/f", session("a"))
}

func TestInterruptAndTimeoutKillTheCommand(t *testing.T) {
	t.Parallel()
	s := start(t, "")
	result := s.Go("exec_command", line("echo begun; (setsid flock lock sleep 600 &); sleep 600"))
	st.Eventually(t, "it runs", func() bool { return held(s.Workspace + "/lock") })
	_, err := s.Client.Interrupt(t.Context(), &pb.InterruptRequest{SessionId: tool.DefaultSession})
	st.Must(t, err)
	st.Want(t, <-result, tool.OutcomeUnknown, "interrupted", "begun")
	st.Eventually(t, "it has ended", func() bool { return !held(s.Workspace + "/lock") })
	st.Want(t, s.Execute("exec_command", line("sleep 600"), st.Timeout(2*time.Second)), tool.OutcomeUnknown, "Exit code 137")
}

func TestProcessesAreCappedInNumberAndLifetime(t *testing.T) {
	t.Parallel()
	s := start(t, "sandbox: {max_commands: 2, max_processes: 20}")
	st.Want(t, s.Execute("exec_command", line("for i in $(seq 40); do sleep 600 & done; wait")), tool.OK, "max_processes", "Exit code 137")
	for range 2 {
		read(t, s.Execute("exec_command", line("sleep 600", atOnce), session("busy")))
	}
	st.Want(t, s.Execute("exec_command", line("true"), session("busy")), tool.Refused, "max_commands")

	s = start(t, "sandbox: {max_lifetime: 2s}")
	st.Want(t, s.Execute("exec_command", line("(setsid flock lock sleep 600 >/dev/null 2>&1 &); sleep 600")), tool.OK, "max_lifetime", "Exit code 137")
	st.Eventually(t, "the daemon has ended too", func() bool { return exists(s.Workspace+"/lock") && !held(s.Workspace+"/lock") })
}

func TestCommandCannotEndItsSupervisor(t *testing.T) {
	t.Parallel()
	s := start(t, "")
	succeed(t, s, "flock lock sleep 600 >/dev/null 2>&1 &")
	st.Eventually(t, "it runs", func() bool { return held(s.Workspace + "/lock") })
	succeed(t, s, `grep -qa sidecar-supervisor /proc/1/cmdline && for s in TERM INT HUP QUIT SEGV KILL; do kill -$s 1; done`)
	succeed(t, s, "true")
	st.Equal(t, "the earlier process runs", held(s.Workspace+"/lock"), true)
}

func TestManyCommandsAtOnceKeepTheirOutputApart(t *testing.T) {
	t.Parallel()
	s := start(t, "")
	var results []<-chan *pb.ToolResult
	for i := range 40 {
		results = append(results, s.Go("exec_command", line(fmt.Sprint("echo ", i)), session(strconv.Itoa(i%20))))
	}
	for i, result := range results {
		st.Equal(t, "output", read(t, <-result).Output, fmt.Sprintln(i))
	}
}

func TestFailureOnTheSandboxSaysHowToAsk(t *testing.T) {
	t.Parallel()
	s := start(t, "")
	for _, cmd := range []string{"touch " + s.Workspace + "/../f", "cat " + t.TempDir() + "/f", "touch " + s.Workspace + "/../f 2>&1 | tail -1"} {
		st.Want(t, s.Execute("exec_command", line(cmd)), tool.OK, "with_additional_permissions", "require_escalated")
	}
	if text := s.Execute("exec_command", line("cat missing")).GetText(); strings.Contains(text, "sandbox") {
		t.Errorf("an ordinary failure is blamed on the sandbox: %s", text)
	}
}

func TestLeavingTheSandboxNeedsAGrantAndRunsOnce(t *testing.T) {
	t.Setenv("SSH_AUTH_SOCK", "/the/agent")
	t.Setenv("SIDECAR_TOKEN", "not-for-commands")
	t.Setenv("LC_KEY", "a-configured-secret")
	for _, permission := range []string{"require_escalated", "BYPASS_SANDBOX"} {
		s := start(t, "policy: {default: allow}\nsecrets: {KEY: {env: LC_KEY, hosts: [example.com]}}")
		beyond := t.TempDir() + "/runs"
		arguments := line("touch must_not_exist; echo x >>"+beyond+"; echo $HOME $SSH_AUTH_SOCK ${#SIDECAR_TOKEN} ${#LC_KEY}", args{"sandbox_permissions": permission})
		asked := s.Execute("exec_command", arguments, st.Attempts(5))
		st.Want(t, asked, tool.ApprovalRequired)
		st.Equal(t, "attempts", asked.GetAttempts(), 1)
		st.Equal(t, "dispatches", len(s.Record(asked).GetDispatches()), 0)
		st.Equal(t, "the file exists", exists(s.Workspace+"/must_not_exist"), false)
		s.Approve(asked)
		o := read(t, s.Execute("exec_command", arguments))
		st.Equal(t, "outcome", o.Sandbox+" "+o.Output, "none "+os.Getenv("HOME")+" /the/agent 0 0\n")
		st.Want(t, s.Execute("exec_command", arguments), tool.ApprovalRequired)
		st.Equal(t, "runs", content(beyond), "x\n")
	}
}

func TestAdditionalPermissionsOpenOnlyWhatWasApproved(t *testing.T) {
	t.Parallel()
	s := start(t, "")
	readable, writable, other := t.TempDir(), t.TempDir(), t.TempDir()
	write(t, readable+"/f", "shown")
	st.Must(t, os.Symlink(writable, s.Workspace+"/out"))
	arguments := line(fmt.Sprintf("cp %s/f out/ && ! touch %[1]s/new && ! ls %s", readable, other),
		args{"sandbox_permissions": "With_Additional_Permissions", "additional_permissions": args{"fs_read": []any{readable}, "fs_write": []any{"out"}}})
	asked := s.Execute("exec_command", arguments)
	st.Want(t, asked, tool.ApprovalRequired, "write to "+writable)
	s.Approve(asked)
	outside(t, s.Workspace, "ln -sfn "+other+" out")
	st.Want(t, s.Execute("exec_command", arguments), tool.ApprovalRequired, "write to "+other)
	outside(t, s.Workspace, "ln -sfn "+writable+" out")
	st.Want(t, s.Execute("exec_command", arguments), tool.OK, "Exit code 0")
	st.Equal(t, "the copy", content(writable+"/f"), "shown")
	succeed(t, s, "! touch out/next")
}

func TestReadingEverythingStillHidesTheState(t *testing.T) {
	t.Parallel()
	s := start(t, "sandbox: {read: [/]}")
	shown := t.TempDir() + "/f"
	write(t, shown, "shown")
	for range 2 {
		st.Equal(t, "output", succeed(t, s, "touch f $TMPDIR/f && ! touch "+shown+" 2>/dev/null && ls "+string(s.Dir)+" && cat "+shown), "sandbox\nshown")
	}
}

func TestCommandsInheritNoFilesOrMountsOfEarlierOnes(t *testing.T) {
	t.Parallel()
	s := start(t, "")
	first := succeed(t, s, "ls /proc/self/fd; wc -l </proc/mounts")
	for range 50 {
		st.Equal(t, "files and mounts", succeed(t, s, "ls /proc/self/fd; wc -l </proc/mounts"), first)
	}
	st.Equal(t, "the files of ls", strings.HasPrefix(first, "0\n1\n2\n3\n") && strings.Count(first, "\n") == 5, true)
}

func TestInputIsNoWayRoundTheGate(t *testing.T) {
	t.Parallel()
	s := start(t, "")
	arguments := line("sh", atOnce, args{"tty": true, "sandbox_permissions": "require_escalated"})
	s.Approve(s.Execute("exec_command", arguments))
	id := read(t, s.Execute("exec_command", arguments)).SessionID
	st.Want(t, s.Execute("write_stdin", input(id, "", atOnce)), tool.OK)
	asked := s.Execute("write_stdin", input(id, "touch f; exit\n"))
	st.Want(t, asked, tool.ApprovalRequired)
	st.Equal(t, "the file exists", exists(s.Workspace+"/f"), false)
	s.Approve(asked)
	st.Want(t, s.Execute("write_stdin", input(id, "touch f; exit\n")), tool.OK, "Exit code 0")
	st.Equal(t, "the file exists", exists(s.Workspace+"/f"), true)

	s = start(t, `policy: {rules: [{tools: [exec_command], when: 'commands.exists(c, c[0] == "touch")', decision: deny}]}`)
	id = read(t, s.Execute("exec_command", line("cat", atOnce, args{"tty": true}))).SessionID
	for name, arguments := range map[string]string{"write_stdin": input(id, "touch f\n", atOnce), "exec_command": line("true", args{"shell": "/bin/true"})} {
		if result := s.Execute(name, arguments); result.GetStatus() == tool.OK {
			t.Errorf("%s passed a rule on commands unread: %s", name, result.GetText())
		}
	}
}
