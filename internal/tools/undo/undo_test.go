package undo_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	history "github.com/toolsidecar/toolsidecar/internal/tools/undo"
)

const (
	unlimited = "limits: {repeats: unlimited, per_second: unlimited}\n"
	identity  = "export GIT_AUTHOR_NAME=a GIT_AUTHOR_EMAIL=a@example.com GIT_COMMITTER_NAME=a GIT_COMMITTER_EMAIL=a@example.com\n"
	// repository has history, a change that is not committed, and files that are untracked and ignored.
	repository = `git init -q -b main; mkdir -p src/deep empty out; for i in 1 2 3; do echo $i >src/$i; echo d$i >src/deep/$i; done
echo out >.gitignore; echo '#!/bin/sh' >run; chmod 755 run; ln -s src/1 link; git add -A; git commit -qm one; echo more >>src/1; git commit -qam two
echo unsaved >>src/2; echo notes >notes; chmod 600 notes; echo built >out/a; echo x >"$(printf 'caf\351')"`
)

func object(pairs ...any) string {
	all := map[string]any{}
	for i := 0; i < len(pairs); i += 2 {
		all[pairs[i].(string)] = pairs[i+1]
	}
	data, _ := json.Marshal(all)
	return string(data)
}

func line(cmd string) string {
	return object("cmd", identity+cmd, "yield_time_ms", st.Patience.Milliseconds())
}

// byUser runs a line with no sidecar.
func byUser(t testing.TB, dir, line string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", identity+line)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", line, err, out)
	}
	return string(out)
}

func start(t testing.TB, config, setup string) *st.Sidecar {
	t.Helper()
	st.Program(t, "git")
	s := st.Start(t, st.Config(unlimited+config))
	if status := s.Sandbox.Status(); status.Tier == sandbox.None {
		st.Skip(t, "%s", status.Why)
	}
	byUser(t, s.Workspace, setup)
	return s
}

func run(t testing.TB, s *st.Sidecar, cmd string, options ...st.CallOption) *pb.ToolResult {
	t.Helper()
	result := s.Execute("exec_command", line(cmd), options...)
	st.Want(t, result, tool.OK)
	return result
}

func undo(t testing.TB, s *st.Sidecar, request *pb.UndoCallRequest) *pb.UndoCallResponse {
	t.Helper()
	response, err := s.Operator.UndoCall(t.Context(), request)
	st.Must(t, err)
	return response
}

func of(result *pb.ToolResult) *pb.UndoCallRequest {
	return &pb.UndoCallRequest{ExecutionId: result.GetExecutionId()}
}

func last() *pb.UndoCallRequest { return new(pb.UndoCallRequest) }

func session(id string) st.CallOption { return st.In(&pb.Session{Id: id}) }

// snapshot gives the mode and content of every path.
func snapshot(t testing.TB, dir string) map[string]string {
	t.Helper()
	all := map[string]string{}
	st.Must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		target, _ := os.Readlink(path)
		var content []byte
		if info.Mode().IsRegular() {
			content, _ = os.ReadFile(path)
		}
		all[path[len(dir):]] = fmt.Sprintf("%v %s %.4x", info.Mode(), target, sha256.Sum256(content))
		return nil
	}))
	return all
}

func wantTree(t testing.TB, what, dir string, want map[string]string) {
	t.Helper()
	got := snapshot(t, dir)
	for _, path := range slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(got)), maps.Keys(want))))) {
		if got[path] != want[path] {
			t.Errorf("%s: %s is %q, want %q", what, path, got[path], want[path])
		}
	}
}

func content(s *st.Sidecar, name string) string {
	data, _ := os.ReadFile(filepath.Join(s.Workspace, name))
	return string(data)
}

func TestUndoTakesBackWhatACommandDestroyedAndCanBeUndone(t *testing.T) {
	t.Parallel()
	s := start(t, "", repository)
	before := snapshot(t, s.Workspace)
	for _, cmd := range []string{
		"rm -rf .git", "git reset -q --hard HEAD~", "git clean -qfdx", "rm -rf ./*", "git add -A; git commit -qm x; git gc -q --prune=now",
		"mv src lib; ln -s lib src", "rm run; mkdir -p run/a; rm -r empty; echo >empty", "chmod -R a-w src; chmod 700 empty", "ln -sfn notes link",
		"touch -r notes $TMPDIR/t; echo NOTES >notes; touch -r $TMPDIR/t notes", "mkdir -p new/__pycache__; touch new/__pycache__/a; mkfifo new/pipe",
	} {
		run(t, s, cmd)
		after := snapshot(t, s.Workspace)
		dry := undo(t, s, &pb.UndoCallRequest{DryRun: true})
		wantTree(t, cmd+", after a dry run", s.Workspace, after)
		done := undo(t, s, last())
		st.Equal(t, cmd+": the dry run", fmt.Sprint(dry.GetRestored(), dry.GetConflicts()), fmt.Sprint(done.GetRestored(), []string{}))
		wantTree(t, cmd, s.Workspace, before)
		if !strings.Contains(cmd, "mkfifo") {
			undo(t, s, &pb.UndoCallRequest{ExecutionId: done.GetExecutionId()})
			wantTree(t, cmd+", redone", s.Workspace, after)
			undo(t, s, last())
			wantTree(t, cmd+", undone again", s.Workspace, before)
		}
	}
}

func TestUndoStepsBackAndLeavesWhatHasChangedSince(t *testing.T) {
	t.Parallel()
	s := start(t, "", repository)
	s.Execute("write_file", object("path", "a/b/new", "content", "x"))
	changed := run(t, s, "echo 0 >src/1; rm src/2 src/3; git add src/3")
	st.Equal(t, "changed_paths", fmt.Sprint(s.Record(changed).GetChangedPaths()), "[.git src/1 src/2 src/3]")
	run(t, s, "touch -d 2001-01-01 run; git status")
	byUser(t, s.Workspace, "echo mine >src/1; echo mine >src/2; echo mine >a/mine")
	s.Restart()

	done := undo(t, s, last())
	st.Equal(t, "the first undo", fmt.Sprint(done.GetRestored(), done.GetConflicts()), "[.git/index src/3] [src/1 src/2]")
	done = undo(t, s, last())
	st.Equal(t, "the second", fmt.Sprint(done.GetRestored(), done.GetConflicts()), "[a/b a/b/new] [a]")
	st.Equal(t, "the files", content(s, "src/1")+content(s, "src/2")+content(s, "src/3")+content(s, "a/mine"), "mine\nmine\n3\nmine\n")
	_, err := s.Operator.UndoCall(t.Context(), last())
	st.Equal(t, "a third", status.Code(err), codes.NotFound)
	_, err = s.Client.UndoCall(t.Context(), of(changed))
	st.Equal(t, "the agent's", status.Code(err), codes.PermissionDenied)
	_, err = s.Operator.UndoCall(t.Context(), &pb.UndoCallRequest{TurnId: "1"})
	st.Equal(t, "a turn with no session", status.Code(err), codes.InvalidArgument)
}

func TestUndoKeepsTheObjectsOfALaterCommit(t *testing.T) {
	t.Parallel()
	s := start(t, "", repository)
	run(t, s, "git add -A; git commit -qm model")
	byUser(t, s.Workspace, "git commit -q --allow-empty -m user")
	if conflicts := undo(t, s, last()).GetConflicts(); !slices.Contains(conflicts, ".git/refs/heads/main") {
		t.Errorf("the conflicts are %q", conflicts)
	}
	st.Equal(t, "the history", byUser(t, s.Workspace, "git fsck --no-dangling; git log --format=%s"), "user\nmodel\ntwo\none\n")
}

func TestTurnsAndSessionsAreUndoneApartWhileACommandRuns(t *testing.T) {
	t.Parallel()
	s := start(t, "", "echo 0 >a; echo 0 >b; echo 0 >c")
	s.Execute("exec_command", object("cmd", "echo 1 >a; until [ -e go ]; do sleep 0.01; done; rm c; sleep 600", "yield_time_ms", 0), session("A"))
	turn := func(id string) st.CallOption { return st.In(&pb.Session{Id: "B", TurnId: id}) }
	run(t, s, "echo 1 >b", turn("1"))
	s.Execute("write_file", object("path", "b", "content", "2\n"), turn("2"))
	run(t, s, "touch go; while [ -e ./c* ]; do sleep 0.01; done", turn("2"))

	st.Equal(t, "turn 2", fmt.Sprint(undo(t, s, &pb.UndoCallRequest{SessionId: "B", TurnId: "2"}).GetRestored()), "[b go]")
	st.Equal(t, "session A", fmt.Sprint(undo(t, s, &pb.UndoCallRequest{SessionId: "A"}).GetRestored()), "[a c]")
	st.Equal(t, "the files", content(s, "a")+content(s, "b")+content(s, "c"), "0\n1\n0\n")
	done := undo(t, s, &pb.UndoCallRequest{SessionId: "B"})
	st.Equal(t, "session B", fmt.Sprint(done.GetRestored(), done.GetConflicts()), "[b] []")
}

func TestProcessThatLeftItsCommandIsStillWatched(t *testing.T) {
	t.Parallel()
	s := start(t, "", "echo 0 >a")
	result := run(t, s, "setsid -w sh -c '(until [ -e go ]; do sleep 0.01; done; rm a; exec sleep 600) >/dev/null 2>&1 &'")
	byUser(t, s.Workspace, "touch go")
	st.Eventually(t, "the file is gone", func() bool { return content(s, "a") == "" })
	undo(t, s, of(result))
	st.Equal(t, "the file", content(s, "a"), "0\n")
}

func keptBytes(t testing.TB, s *st.Sidecar) (total int64) {
	t.Helper()
	entries, err := os.ReadDir(s.Dir.Path("undo", "contents"))
	st.Must(t, err)
	for _, entry := range entries {
		info, _ := entry.Info()
		total += info.Size()
	}
	return total
}

func TestBudgetKeepsWhatGitCannotGiveBackAndDropsTheOldest(t *testing.T) {
	t.Parallel()
	s := start(t, "undo: {max_mb: 1}", `git init -q; for i in 1 2 3 4 5 6; do yes $i | head -c 190000 >tracked$i; done; git add -A; git commit -qm x
yes u | head -c 300000 >untracked; yes h | head -c 2000000 >huge`)
	want := content(s, "untracked")
	st.Want(t, run(t, s, "rm untracked; mv huge moved"), tool.OK, "Undo does not cover the change to huge")
	done := undo(t, s, last())
	st.Equal(t, "the undo", fmt.Sprint(done.GetRestored(), done.GetConflicts()), "[untracked] [huge moved]")
	st.Equal(t, "the untracked file is back", content(s, "untracked") == want, true)

	var writes []*pb.ToolResult
	for i := range 12 {
		writes = append(writes, s.Execute("write_file", object("path", "f", "content", strings.Repeat(fmt.Sprint(i%10, i), 30000))))
		if kept := keptBytes(t, s); kept > 1<<20 {
			t.Fatalf("%d bytes are kept", kept)
		}
	}
	_, err := s.Operator.UndoCall(t.Context(), of(writes[1]))
	st.Equal(t, "an old call", status.Code(err), codes.NotFound)
	undo(t, s, of(writes[11]))
	st.Equal(t, "the file", content(s, "f")[:4], "0 10")
}

func TestRebuiltFoldersAreLeftOutAndSayIt(t *testing.T) {
	t.Parallel()
	s := start(t, "", "mkdir -p node_modules/a target; echo x >node_modules/a/i.js; echo y >target/mine")
	s.Execute("write_file", object("path", "node_modules/a/i.js", "content", "z"))
	undo(t, s, last())
	st.Equal(t, "a file tool's change there", content(s, "node_modules/a/i.js"), "x\n")
	st.Want(t, run(t, s, "rm -r node_modules target"), tool.OK, `Undo does not cover what is in "node_modules"`)
	done := undo(t, s, last())
	st.Equal(t, "the undo", fmt.Sprint(done.GetRestored(), done.GetConflicts()), "[target target/mine] [node_modules]")
}

func TestRebuiltFolderIsCoveredOnceGitTracksAFileInIt(t *testing.T) {
	t.Parallel()
	s := start(t, "", `git init -q; mkdir -p node_modules/a/node_modules app/node_modules; echo x >node_modules/a/node_modules/i.js
git add -A; git commit -qm x; echo unsaved >>node_modules/a/node_modules/i.js; echo y >app/node_modules/i.js`)
	coverage, err := history.Survey(history.Options{Settings: history.Defaults(), Workspace: s.Workspace})
	st.Must(t, err)
	st.Equal(t, "the skipped folders", fmt.Sprint(coverage.Skipped), "[app/node_modules]")
	before := snapshot(t, s.Workspace)
	// Undoing the git add must not take the files that it brought into sight for new ones.
	for _, cmd := range []string{"rm -r node_modules", "echo z >node_modules/a/node_modules/i.js", "git add app", "rm -r app"} {
		st.Equal(t, cmd, run(t, s, cmd).GetText(), "[Exit code 0.]")
		st.Equal(t, cmd+": the conflicts", fmt.Sprint(undo(t, s, last()).GetConflicts()), "[]")
		wantTree(t, cmd, s.Workspace, before)
		s.Restart()
	}
}

func TestCopyThatAPowerFailureEmptiedIsMadeAgain(t *testing.T) {
	t.Parallel()
	s := start(t, "", "true")
	run(t, s, "echo work >f; touch empty")
	s.Stop()
	byUser(t, s.Dir.Path("undo", "contents"), `for copy in *; do : >"$copy"; done`)
	s.Restart()
	run(t, s, "rm f empty")
	st.Equal(t, "restored", fmt.Sprint(undo(t, s, last()).GetRestored()), "[empty f]")
	st.Equal(t, "the file", content(s, "f"), "work\n")
}

func TestForgottenCallLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	s := start(t, "", "true")
	s.Execute("write_file", object("path", "f", "content", "personal"), session("private"))
	undo(t, s, last())
	st.Must(t, s.History.Forget(tool.Subject{Session: "private"}, nil)) // As if the journal had pruned the call.
	st.Equal(t, "the files that have it", byUser(t, s.Dir.Path("undo"), "grep -rla -e personal -e private . || true"), "")
}

func TestProtectedPathsAreTakenBackInEveryTier(t *testing.T) {
	t.Parallel()
	for _, tier := range []sandbox.Tier{sandbox.Full, sandbox.Landlock} {
		t.Run(string(tier), func(t *testing.T) {
			t.Parallel()
			if err := sandbox.Probe(tier, t.TempDir()).Err; err != nil {
				st.Skip(t, "%v", err)
			}
			s := start(t, "sandbox: {mode: "+string(tier)+"}", repository+"\nmkdir .vscode; echo {} >.vscode/tasks.json; echo a >.git/hooks/pre-push; mkdir -p sub/.claude")
			before := snapshot(t, s.Workspace)
			for _, cmd := range []string{
				"echo x >.mcp.json", "echo x >src/.envrc", "echo x >.vscode/tasks.json", "rm -rf .vscode", "echo x >sub/.claude/settings.json", "ln -s src .cursor",
				"echo x >.git/hooks/pre-commit", "rm .git/hooks/pre-push", "printf '[core]\nfsmonitor = x\n' >>.git/config", "echo 'gitdir: ../out' >src/.git",
			} {
				run(t, s, cmd)
				wantTree(t, cmd, s.Workspace, before)
			}
			st.Want(t, s.Execute("write_file", object("path", ".claude/settings.json", "content", "{}")), tool.Failed, "read-only")

			result := run(t, s, "git init -q new; echo x >new/.git/hooks/post-checkout; git init -q other; git -C other config core.pager x")
			st.Want(t, result, tool.OK, "took back the change to new/.git/hooks/post-checkout, other/.git/config,", "require_escalated")
			st.Equal(t, "the hook", content(s, "new/.git/hooks/post-checkout"), "")
			undo(t, s, &pb.UndoCallRequest{ExecutionId: regexp.MustCompile(`sidecar undo ([\w-]+)`).FindStringSubmatch(result.GetText())[1]})
			st.Equal(t, "the copy", content(s, "new/.git/hooks/post-checkout"), "x\n")

			honest := run(t, s, "set -e; git clone -q . copy; git worktree add -q tree; git init -q --bare bare; git config user.name b; echo {} >.vscode/extensions.json")
			st.Equal(t, "honest work", honest.GetText(), "[Exit code 0.]")
		})
	}
}

func TestLandlockAsksOnlyWhileACredentialLiesInTheWorkspace(t *testing.T) {
	t.Parallel()
	if err := sandbox.Probe(sandbox.Landlock, t.TempDir()).Err; err != nil {
		st.Skip(t, "%v", err)
	}
	s := start(t, "sandbox: {mode: landlock}", repository+"\necho A=b >.env")
	asked := s.Execute("exec_command", line("rm .env"))
	st.Want(t, asked, tool.ApprovalRequired, ".env")
	s.Approve(asked)
	st.Want(t, run(t, s, "rm .env"), tool.OK, "took back")
	st.Equal(t, ".env", content(s, ".env"), "A=b\n")
	byUser(t, s.Workspace, "rm .env")
	run(t, s, "true")
}

func TestManyCallersAreUndoneApart(t *testing.T) {
	t.Parallel()
	s := start(t, "", repository)
	before := snapshot(t, s.Workspace)
	var callers sync.WaitGroup
	for i := range 16 {
		callers.Go(func() {
			name := fmt.Sprint("caller", i)
			s.Execute("write_file", object("path", name, "content", name), session(name))
			s.Execute("exec_command", line("echo more >>"+name), session(name))
			s.Execute("apply_patch", object("path", name, "old_string", "more", "new_string", "less"), session(name))
			done, err := s.Operator.UndoCall(t.Context(), &pb.UndoCallRequest{SessionId: name})
			if got := fmt.Sprint(done.GetRestored(), done.GetConflicts(), err); got != "["+name+"] [] <nil>" {
				t.Errorf("the undo of %s: %s", name, got)
			}
		})
	}
	callers.Wait()
	wantTree(t, "in the end", s.Workspace, before)
}

func TestCommandCannotHideItsChangesBehindAMode(t *testing.T) {
	t.Parallel()
	s := start(t, "", repository)
	before := snapshot(t, s.Workspace)
	run(t, s, "rm src/deep/1; echo x >src/deep/.envrc; chmod 000 notes src/deep src")
	st.Equal(t, "the conflicts", fmt.Sprint(undo(t, s, last()).GetConflicts()), "[]")
	wantTree(t, "after the undo", s.Workspace, before)
}
