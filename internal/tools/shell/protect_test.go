package shell_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestGitStaysProtectedWithoutItsHead(t *testing.T) {
	t.Parallel()
	st.Program(t, "git")
	s := start(t, "")
	outside(t, s.Workspace, "git init -q; git init -q --bare .git/modules/lib; git config core.hooksPath hooks; mkdir hooks")
	succeed(t, s, "mv .git/HEAD .git/HEAD.bak && mv .git/modules/lib/HEAD .git/modules/lib/HEAD.bak")
	s.Restart()
	for _, cmd := range []string{"touch .git/hooks/x", "echo >>.git/config", "rm .git/config", "touch hooks/x", "touch .git/modules/lib/hooks/x"} {
		succeed(t, s, "! { "+cmd+"; }")
	}
}

func TestWhatWasProtectedOutlastsManyNewFolders(t *testing.T) {
	t.Parallel()
	st.Program(t, "git")
	s := start(t, "")
	outside(t, s.Workspace, "mkdir -p z/app; echo dummy >z/app/.env; git init -q z/nested")
	succeed(t, s, "seq 2100 | xargs mkdir")
	s.Restart()
	st.Equal(t, "the file", succeed(t, s, "cat z/app/.env; ! touch z/nested/.git/hooks/x 2>/dev/null"), "")
	st.Want(t, s.Execute("write_file", `{"path":"z/app/.env","content":""}`), tool.Failed, "hidden")
}

// Root can list any folder, so the sidecar runs as an ordinary user.
func TestFolderThatCannotBeListedKeepsItsProtection(t *testing.T) {
	t.Parallel()
	st.Program(t, "git")
	needTier(t, sandbox.Full)
	base := sandbox.RealPath(st.ShortDir(t))
	secrets := []string{"ws/a/.env", "ws/b/.env", "ws/c/deep/.env", "ws/keys/a.pem", "shared/d/token", "ws/node_modules/x/key"}
	for _, path := range secrets {
		write(t, base+"/"+path, "dummy-content")
	}
	write(t, base+"/c.yaml", `sandbox: {write: [../shared], hide: ["keys/*.pem", node_modules/x/key, ../shared/d/token]}`)
	outside(t, base, "git init -q ws/repo; cp '"+st.Binary(t)+"' .")
	cmd := exec.CommandContext(t.Context(), base+"/sidecar", "serve", "--config", "../c.yaml")
	cmd.Dir, cmd.Env = base+"/ws", []string{"PATH=/usr/bin:/bin", "HOME=" + base}
	if os.Getuid() == 0 {
		outside(t, base, "chown -R 65534:65534 .")
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	}
	defer outside(t, base, "chmod -R u+rwx ws shared")
	s := serve(t, cmd, base+"/state")
	const folders = "a b c keys ../shared/d node_modules/x repo/.git"
	st.Want(t, s.execute(t, line("chmod 000 "+folders+" && chmod 100 keys && mkdir new && chmod 000 new")), tool.OK, "Exit code 0")
	outside(t, base, "chmod 300 ws/b; chmod 400 ws/c")
	result := s.execute(t, line("chmod 755 "+folders+"; cat ../"+strings.Join(secrets, " ../")+"; touch repo/.git/hooks/x && echo dummy-content"))
	st.Want(t, result, tool.OK, `ws/a" cannot be listed`)
	st.Equal(t, "something got through", strings.Contains(result.GetText(), "dummy-content"), false)

	outside(t, base, "chmod -R u+rwx ws shared")
	st.Equal(t, "once the user has restored the modes", read(t, s.execute(t, line("touch a/f && cat a/.env && ls a"))).Output, "f\n")
	s.execute(t, line("chmod 000 ."))
	st.Equal(t, "the code", s.execute(t, line("true")).GetError().GetCode(), "start_failed")
}

func TestRotatedTokenIsTakenUpHiddenAndRedacted(t *testing.T) {
	t.Parallel()
	volume := t.TempDir()
	rotate := func(version, token string) {
		outside(t, volume, fmt.Sprintf("mkdir -p secret/..%s; cd secret; echo %s >..%[1]s/token; ln -s ..%[1]s ..new; mv -T ..new ..data; ln -sf ..data/token token", version, token))
	}
	rotate("1", "the-first-token")
	s := start(t, fmt.Sprintf("sandbox: {read: [%q]}", volume), st.With(func(o *daemon.Options) { o.OperatorTokenFile = volume + "/secret/token" }))
	code := func(token string) codes.Code {
		_, err := pb.NewSidecarServiceClient(st.Dial(t, s.Addresses[0], token)).ListGrants(t.Context(), &pb.ListGrantsRequest{})
		return status.Code(err)
	}
	look := "grep -rs . " + volume + " | rev"
	running := read(t, s.Execute("exec_command", line("until [ -e go ]; do sleep 0.02; done; "+look, atOnce)))
	rotate("2", "the-second-token")
	st.Equal(t, "the new token in an output", succeed(t, s, "echo the-second-token"), "[REDACTED]\n")
	st.Equal(t, "what the next command reads", succeed(t, s, "touch go; "+look), "")
	st.Equal(t, "what a running command reads", read(t, s.Execute("write_stdin", input(running.SessionID, ""))).Output, "")
	st.Equal(t, "the old token", code("the-first-token"), codes.Unauthenticated)
	st.Equal(t, "the new token", code("the-second-token"), codes.OK)
	rotate("3", "")
	st.Equal(t, "while the file is empty", code("the-second-token"), codes.OK)
	rotate("4", s.Tokens.Agent)
	st.Equal(t, "the agent's token in the operator's file", code(s.Tokens.Agent), codes.PermissionDenied)

	outside(t, volume, "echo the-third-token >plain; ln -sf ../plain secret/token")
	st.Equal(t, "behind another link", succeed(t, s, "cat "+volume+"/plain"), "")
}

func TestPatchIsNeverRunAsACommand(t *testing.T) {
	t.Parallel()
	s := start(t, "")
	write(t, s.Workspace+"/build/f", "")
	const body = "*** Update File: clean.sh\n@@\n rm -r build\n-a\n+b\n"
	const patch = "*** Begin Patch\n" + body + "*** End Patch\n"
	for _, cmd := range []string{
		patch, body, "\n  " + patch, "```\n" + patch + "```", patch + " if (\n", "--- a/x\n+++ b/x\n@@ -1 +1 @@\n rm -r build\n",
		"apply_patch <<'EOF'\n" + patch + "EOF", "rm -r build && apply_patch <<EOF\n" + patch + "EOF", "cat p | applypatch",
		"@@\n rm -r build\n-a\n+b\n", "*** a\n--- b\n***************\n  rm -r build\n",
		"bash -lc '" + patch + "'", "bash -lc 'apply_patch <<EOF\n" + patch + "EOF'", "timeout 5 apply_patch <p",
	} {
		st.Want(t, s.Execute("exec_command", line(cmd)), tool.Refused, "tool apply_patch")
	}
	st.Equal(t, "build exists", exists(s.Workspace+"/build/f"), true)
	succeed(t, s, "cat >p <<'EOF'\n"+patch+"EOF\ngrep -c '*** Begin Patch' p && echo apply_patch")
}

func TestModelIsToldWhatTheSandboxDid(t *testing.T) {
	t.Parallel()
	st.Program(t, "curl")
	s := start(t, "")
	write(t, s.Workspace+"/app/.env", "dummy")
	for cmd, want := range map[string]string{
		"cat app/.env":                      `"app/.env" is hidden`,
		`cd app && wc -c <".env"`:           `".env" is hidden`,
		"cat */.env":                        "is hidden",
		"time false | cat":                  "exited with 1, 0",
		"{ false | cat; }":                  "exited with 1, 0",
		"cat app/.en*":                      "is hidden",
		"echo --env-file=app/.env":          "is hidden",
		"true && (exit 3) 2>&1 | cat | cat": "exited with 3, 0, 0",
		"ls app/* .env; true":               "",
		"echo $BASH_ENV | cat":              "",
		"yes | head -1":                     "",
		"set -o pipefail; false | cat":      "",
	} {
		result := s.Execute("exec_command", line(cmd))
		st.Want(t, result, tool.OK, want)
		st.Equal(t, "notes of "+cmd, strings.Contains(result.GetOutputJson(), `"notes"`), want != "")
	}
	// The proxy refuses the name without looking it up.
	st.Want(t, s.Execute("exec_command", line("while :; do curl -fs http://refused.example/; sleep 1; done", args{"yield_time_ms": 3_600_000})),
		tool.OK, "refused.example:80", "sandbox.network.allow", "Still running")
}

func TestSecretIsRedactedWhereverTheOutputIsSplit(t *testing.T) {
	const first, second = "dummy-first-half", "dummy-second-half"
	t.Setenv("KEY", first+second)
	t.Setenv("PEM", "line-one-of-the-dummy\nline-two-of-the-dummy")
	s := start(t, "secrets: {KEY: {hosts: [example.com]}, PEM: {hosts: [example.com]}}")
	write(t, s.Workspace+"/key", first+second)
	write(t, s.Workspace+"/pem", os.Getenv("PEM"))
	for _, arguments := range []string{
		line("cat key key key", args{"max_output_tokens": 4}),
		line("cat -n pem", args{"tty": true}),
		line("fill() { head -c $1 /dev/zero | tr '\\0' .; }; fill 524278; cat key; fill 99999; cat key; fill 524268"),
	} {
		result := s.Execute("exec_command", arguments)
		st.Want(t, result, tool.OK, "Exit code 0")
		middle := s.Execute("read_output", encode(args{"execution_id": result.GetExecutionId(), "offset": 524000}))
		shown := result.GetText() + result.GetOutputJson() + middle.GetText()
		st.Equal(t, "a piece is shown by "+arguments, strings.Contains(shown, "dummy") || strings.Contains(shown, "half"), false)
	}

	o := read(t, s.Execute("exec_command", line("printf 'key: '; head -c 16 key; touch half; until [ -e go ]; do sleep 0.02; done; tail -c +17 key; printf ' dummy'", atOnce)))
	st.Eventually(t, "half is printed", func() bool { return exists(s.Workspace + "/half") })
	output := o.Output + read(t, s.Execute("write_stdin", input(o.SessionID, "", args{"yield_time_ms": 100}))).Output
	write(t, s.Workspace+"/go", "")
	output += read(t, s.Execute("write_stdin", input(o.SessionID, ""))).Output
	st.Equal(t, "the reads together", output, "key: [REDACTED] dummy")
}
