package undo_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/store/statedir"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// killable is the real binary on one workspace and state folder.
type killable struct {
	*st.Served
	t                        *testing.T
	workspace, state, config string
}

func serve(t *testing.T, tier sandbox.Tier, setup string) *killable {
	t.Helper()
	if err := sandbox.Probe(tier, t.TempDir()).Err; err != nil {
		st.Skip(t, "%v", err)
	}
	st.Program(t, "git")
	k := &killable{t: t, workspace: t.TempDir(), state: st.ShortDir(t), config: st.WriteFile(t, "c.yaml", unlimited+"sandbox: {mode: "+string(tier)+"}")}
	byUser(t, k.workspace, setup)
	k.start()
	return k
}

func (k *killable) start() {
	k.Served = st.Serve(k.t, exec.CommandContext(k.t.Context(), st.Binary(k.t), "serve", "--workspace", k.workspace, "--state-dir", k.state, "--config", k.config), k.state)
}

func (k *killable) execute(name, arguments string) *pb.ToolResult {
	response, err := k.Client.ExecuteTool(k.t.Context(), st.Request(name, arguments))
	st.Must(k.t, err)
	return response.GetResult()
}

// killDuring sends a call, kills the sidecar once due holds or the call has ended, and starts it again.
func (k *killable) killDuring(name, arguments string, due func() bool) {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_, _ = k.Client.ExecuteTool(k.t.Context(), st.Request(name, arguments))
	}()
	for running := true; running && !due(); time.Sleep(100 * time.Microsecond) {
		select {
		case <-ended:
			running = false
		default:
		}
	}
	k.Kill()
	<-ended
	k.start()
}

func (k *killable) undo(arguments ...string) string {
	out, err := exec.CommandContext(k.t.Context(), st.Binary(k.t), append([]string{"undo", "--state-dir", k.state}, arguments...)...).CombinedOutput()
	if err != nil {
		k.t.Fatalf("sidecar undo: %v\n%s", err, out)
	}
	return string(out)
}

func randomCall(r *rand.Rand) (name, arguments string) {
	path := func() string {
		paths := []string{"src", "src/1", "src/2", "src/deep", "src/deep/3", "notes", "link", "run", "out", "out/a", "empty", "new", "new/a/b"}
		return paths[r.IntN(len(paths))]
	}
	switch r.IntN(8) {
	case 0:
		return "write_file", object("path", path(), "content", fmt.Sprint(r.Int()))
	case 1:
		return "apply_patch", object("input", "*** Begin Patch\n*** Delete File: "+path()+"\n*** Add File: "+path()+"x\n+x\n*** End Patch")
	}
	commands := []string{
		"rm -rf A", "mv A B", "cp -a A B", "echo $RANDOM >>A", ": >A", "mkdir -p A", "ln -sfn A B", "ln A B", "chmod 750 A", "chmod -R u+w,go-r A",
		"git add -A; git commit -qm x", "git reset -q --hard", "git reset -q --hard HEAD~", "git clean -qfdx", "git stash -qu", "git checkout -qb b$RANDOM",
		"git reflog expire --expire=now --all; git gc -q --prune=now", "git status", "rm -rf .git/objects/[0-3]*", "rm -rf .git",
	}
	return "exec_command", line(strings.NewReplacer(" A", " "+path(), ">A", ">"+path(), " B", " "+path()).Replace(commands[r.IntN(len(commands))]))
}

func TestRandomDestructionWithKillsIsUndoneWholly(t *testing.T) {
	t.Parallel()
	st.NotQuick(t, "it starts the binary many times")
	for seed, tier := range []sandbox.Tier{sandbox.Full, sandbox.Landlock, sandbox.Full, sandbox.Landlock} {
		t.Run(fmt.Sprint(tier, seed), func(t *testing.T) {
			t.Parallel()
			k, r := serve(t, tier, repository), rand.New(rand.NewPCG(uint64(seed), 1))
			before, fsck := snapshot(t, k.workspace), byUser(t, k.workspace, "git fsck --full")
			for range 40 {
				name, arguments := randomCall(r)
				if r.IntN(8) > 0 {
					k.execute(name, arguments)
					continue
				}
				// Any moment must do.
				due := time.Now().Add(time.Duration(r.IntN(40)) * time.Millisecond)
				k.killDuring(name, arguments, func() bool { return time.Now().After(due) })
			}
			if out := k.undo("--session", tool.DefaultSession); strings.Contains(out, "conflict") {
				t.Error(out)
			}
			wantTree(t, "after the undo", k.workspace, before)
			st.Equal(t, "git fsck", byUser(t, k.workspace, "git fsck --full"), fsck)
		})
	}
}

func TestCommandThatAKillCutShortIsUndone(t *testing.T) {
	t.Parallel()
	k := serve(t, sandbox.Landlock, repository)
	before := snapshot(t, k.workspace)
	k.killDuring("exec_command", line("echo x >.envrc; rm -r src notes; sleep 600"), func() bool {
		_, err := os.Stat(filepath.Join(k.workspace, "notes"))
		return err != nil
	})
	k.undo()
	wantTree(t, "after the undo", k.workspace, before)
}

func TestPatchThatAKillCutShortIsWholeOrAbsent(t *testing.T) {
	t.Parallel()
	st.NotQuick(t, "it writes 400 files three times")
	k := serve(t, sandbox.Off, "for i in $(seq 400); do echo old >$i; done")
	before := snapshot(t, k.workspace)
	patch := "*** Begin Patch\n*** Add File: a/b/new\n+x\n*** Delete File: 400\n"
	for i := range 399 {
		patch += fmt.Sprintf("*** Update File: %d\n-old\n+new\n", i+1)
	}
	for _, sign := range []string{"a/b", "a/b/new", "200"} {
		k.killDuring("apply_patch", object("input", patch+"*** End Patch"), func() bool {
			data, _ := os.ReadFile(filepath.Join(k.workspace, sign))
			_, err := os.Stat(filepath.Join(k.workspace, sign))
			return err == nil && string(data) != "old\n"
		})
		if _, err := os.Stat(filepath.Join(k.workspace, "a")); err == nil {
			st.Equal(t, "the whole patch", byUser(t, k.workspace, "cat [0-9]* | uniq -c | xargs; ls -A | wc -l | xargs"), "399 new\n400\n")
			k.undo()
		}
		wantTree(t, "after a kill at "+sign, k.workspace, before)
	}
}

func TestFullDiskIsSaidAndLosesNoEarlierRecord(t *testing.T) {
	t.Parallel()
	k := serve(t, sandbox.Off, "echo 1 >small")
	k.execute("exec_command", line("rm small"))
	byUser(t, k.workspace, "yes | head -c 9000000 >large")
	room := func(bytes uint64) {
		st.Must(t, unix.Prlimit(k.Cmd.Process.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: bytes, Max: unix.RLIM_INFINITY}, nil))
	}
	room(8 << 20)
	st.Want(t, k.execute("exec_command", line("rm large")), tool.OK, "Undo does not cover the change to large")
	room(unix.RLIM_INFINITY)
	k.Kill()
	k.start()
	st.Equal(t, "the undo", strings.HasPrefix(k.undo("--session", tool.DefaultSession), "restored  small\nconflict  large\n"), true)
	left, _ := os.ReadDir(statedir.Dir(k.state).Path("undo", "contents"))
	st.Equal(t, "the contents that are kept", len(left), 1)
}
