package shell_test

import (
	"os"
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestCommandThatTakesTooMuchMemoryOrDiskDiesFirst(t *testing.T) {
	for _, tier := range []sandbox.Tier{sandbox.Full, sandbox.Landlock} {
		needTier(t, tier)
		s := start(t, "sandbox: {mode: "+string(tier)+", max_memory_mb: 32}")
		st.Equal(t, "the score for the kernel's killer", succeed(t, s, "cat /proc/self/oom_score_adj"), "1000\n")
		st.Want(t, s.Execute("exec_command", line("(head -c 80M /dev/zero; sleep 600) | tail")), tool.OK, "32 MiB of memory", "Exit code 137")
		s.Stop()

		s = start(t, "sandbox: {mode: "+string(tier)+", max_disk_mb: 4}")
		s.Execute("exec_command", line("sleep 0.01; head -c 9M /dev/zero >big"))
		if info, err := os.Stat(s.Workspace + "/big"); err == nil && info.Size() > 4<<20 {
			t.Errorf("a file has %d bytes", info.Size())
		}
		st.Want(t, s.Execute("exec_command", line("for i in $(seq 100); do head -c 3M /dev/zero >$TMPDIR/$i; sleep 0.02; done")), tool.OK, "sandbox.max_disk_mb", "Exit code 137")
	}
}

func TestProgressBarLeavesOneLineAndColoursHideNoSecret(t *testing.T) {
	t.Parallel()
	s := start(t, "")
	st.Equal(t, "the output", succeed(t, s, `for i in $(seq 3000); do printf '\r\033[K\033[32m%d\033[0m' $i; done; echo`), "3000\n")
	st.Equal(t, "the output", succeed(t, s, `printf 'a://b:hun\033[1mter2\033[m@c\n'`), "a://b:[REDACTED]@c\n")
}
