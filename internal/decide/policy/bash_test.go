package policy_test

import (
	"context"
	"flag"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

var (
	lineCount = flag.Int("lines", 1500, "how many generated lines to compare with the real shells")
	lineSeed  = flag.Uint64("seed", 1, "the seed for those lines")
)

// In a form, § stands for a line, and ¶ for a line in single quotes.
var (
	simple = []string{"p1", "p2 a", "p3 a b", `p"1" 'a b'`, `\p2`, `$'p\x33' a`, "p1 f*", "p2 a\r", "echo a", "echo p3"}
	forms  = []string{
		"§; §", "§ && §", "§ || §", "§ | §", "§\n§", "§ & §", "(§)", "{ §; }", "! §", "time §", "time -- §", "if §; then §; fi",
		"for x in a; do §; done", "case a in a) §;; esac", "f() { §; }; f", "x=$(§)", "x=`§`", "x=\"$(§)\"", ": < <(§)", ": <<< $(§)",
		": <<E\n$(§)\nE\n§", ": <<'E'\n§\nE\n§", ": <<-E\n\t§\n\tE\n§", ": <<E\nE\\\n\n§\nE", "§ # §", "§ #\\\n§", "§ \\\n§", "§ \\\r\n§", "§\r\n§", "§\r#; §",
		"§ &>/dev/null §", `echo $'\'; § #'`, "[[ a || § ]]", "((§))", "x=1 §", "§ 2>&1",
		"env §", "env x=1 §", "env -u x §", "nice §", "nice -n 1 §", "timeout 9 §", "command §", "builtin §", "exec §", "nohup §", "stdbuf -oL §",
		"chrt -o 0 §", "setarch -R §", "prlimit §", "ionice -t §", "setsid -w §", "xargs §", "jobs -x §",
		"sh -c ¶", "bash -c ¶", "bash -ec -- ¶", "eval ¶", "trap ¶ EXIT", "echo ¶ | sh", "mapfile -C ¶ -c 1 <<< a", "compgen -C ¶ a",
		"x='a[$(p1)]'; ((x))", "x='a[$(p1)]'; y=${x:x}", "x='$(p2)'; y=${x@P}", "x='a[$(p1)]'; y=${!x}", "[[ 'a[$(p3)]' -eq 1 ]]", "RANDOM='a[$(p1)]'",
		"printf -v 'a[$(p2)]' x", "test -v 'a[$(p2)]'", "read 'a[$(p3)]' <<< a", "declare 'a[$(p1)]=1'", "command declare -i x='a[$(p1)]'",
		"PS4='$(p3)'; set -x; §", "BASH_ENV='$(p2)' bash -c :", "echo a >&'$(p1)'",
	}
	noise = []string{"\\", "\n", "\\\n", "\r", "#", "'", `"`, " ", "\t", ";", "$", "`", "(", ")", "{", "}", "\v", "\f", "\u00a0", "=", "!", "<<E", "\nE\n", " p3 "}
)

func generate(random *rand.Rand, depth int) string {
	if depth == 0 || random.IntN(4) == 0 {
		return simple[random.IntN(len(simple))]
	}
	var line strings.Builder
	for _, r := range forms[random.IntN(len(forms))] {
		switch r {
		case '§':
			line.WriteString(generate(random, depth-1))
		case '¶':
			line.WriteString("'" + strings.ReplaceAll(generate(random, depth-1), "'", `'\''`) + "'")
		default:
			line.WriteRune(r)
		}
	}
	return line.String()
}

// stubs makes a folder with the only programs that a line can find: real wrappers, and p1 to p3,
// which report their words on descriptor 3.
func stubs(t *testing.T) string {
	bin := t.TempDir()
	for _, name := range []string{"p1", "p2", "p3"} {
		script := "#!/bin/sh\nIFS='\x1f'; set -- " + name + " \"$@\"; printf '%s\x1e' \"$*\" >&3\n"
		st.Must(t, os.WriteFile(filepath.Join(bin, name), []byte(script), 0o755))
	}
	for name := range strings.FieldsSeq("sh bash env nice timeout nohup stdbuf chrt setarch prlimit ionice setsid xargs") {
		if path, err := exec.LookPath(name); err == nil {
			st.Must(t, os.Symlink(path, filepath.Join(bin, name)))
		}
	}
	return bin
}

func runInShell(t *testing.T, shell, bin, dir, line string) (ran [][]string) {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	// Output waits for every holder of the pipe, so commands in the background count.
	cmd := exec.CommandContext(ctx, shell, "-c", `exec "$0" -c "$1" 3>&1 >/dev/null`, shell, " "+line)
	cmd.Dir, cmd.Env, cmd.WaitDelay = dir, []string{"PATH=" + bin}, 20*time.Second
	out, _ := cmd.Output() // Many lines fail, after running something or not.
	for record := range strings.SplitSeq(string(out), "\x1e") {
		if record != "" {
			ran = append(ran, strings.Split(record, "\x1f"))
		}
	}
	return ran
}

// standsFor compares the words before the first glob, since rules take the rest for unknown.
func standsFor(reported, ran []string) bool {
	glob := slices.IndexFunc(reported, func(word string) bool { return strings.Contains(word, "*") })
	if glob < 0 {
		return slices.Equal(reported, ran)
	}
	return len(ran) >= glob && slices.Equal(reported[:glob], ran[:glob])
}

func TestShellRunsNothingThatTheReaderDidNotReport(t *testing.T) {
	shells := map[bool]string{false: st.Program(t, "bash"), true: st.Program(t, "sh")}
	bin, dir := stubs(t), t.TempDir()
	random := rand.New(rand.NewPCG(*lineSeed, 0))
	compared := 0
	for range *lineCount {
		line := generate(random, 1+random.IntN(3))
		for range random.IntN(3) {
			at := random.IntN(len(line) + 1)
			line = line[:at] + noise[random.IntN(len(noise))] + line[at:]
		}
		posix := random.IntN(4) == 0
		read := policy.ReadLine(&tool.Shell{Line: line, POSIX: posix})
		// A function that calls itself would never end.
		if !read.Readable || strings.Count(line, "f()") > 1 {
			continue
		}
		for _, argv := range runInShell(t, shells[posix], bin, dir, line) {
			compared++
			if !slices.ContainsFunc(read.Commands, func(reported []string) bool { return standsFor(reported, argv) }) {
				t.Errorf("%s -c %q ran %q, and the reader reported %q", shells[posix], line, argv, read.Commands)
			}
		}
	}
	t.Logf("compared %d runs of a program", compared)
	if compared < *lineCount/5 {
		t.Errorf("only %d runs were compared, so the reader calls too much unreadable", compared)
	}
}
