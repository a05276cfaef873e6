package build

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

const (
	examplePatience = 30 * time.Second
	// startPatience is how long a program must last to count as started, if it does not end by itself.
	startPatience  = 5 * time.Second
	maxAnswerBytes = 1 << 20
)

// A stage is a folder in which the sidecar tries the software, and which it then removes. The build's own folder is
// read-only from there, so a program cannot leave a hidden example's input where the model would find it.
type stage struct {
	*job
	path  string
	files *os.Root
}

func (j *job) openStage() (*stage, error) {
	s := &stage{job: j, path: j.dir + ".stage"}
	if sandbox.RealPath(s.path) == s.path {
		_ = sandbox.RemoveAll(s.path) // A crash may have left it. If it stays, the Mkdir fails.
	}
	var err error
	if s.files, err = makeFolder(s.path); err != nil {
		return nil, err
	}
	if err := s.files.Mkdir("work", 0o755); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *stage) close() {
	s.o.Sandbox.CloseRoot(s.path)
	s.files.Close()
	if sandbox.RealPath(s.path) == s.path {
		_ = sandbox.RemoveAll(s.path) // The next one tries again.
	}
}

// command starts in an empty folder, as the software will for its user.
func (s *stage) command() sandbox.Command {
	return sandbox.Command{
		Root: s.path, Dir: s.path + "/work", Env: []string{"HOME=" + s.path},
		Extra: sandbox.Permissions{Read: []string{s.dir}, ReadOnlyHome: true},
	}
}

// linkProject lets the caller's own project find its files by relative paths.
func (s *stage) linkProject() error {
	entries, err := fs.ReadDir(s.root.FS(), ".")
	for _, entry := range entries {
		err = cmp.Or(err, s.files.Symlink(filepath.Join(s.dir, entry.Name()), "work/"+entry.Name()))
	}
	return err
}

// runCommand gives the line that starts an artifact in dir from any folder.
func (j *job) runCommand(dir, artifact string) string {
	line := text.ShellWord(filepath.Join(dir, artifact))
	if j.recipe.runner != "" {
		line = j.recipe.runner + " " + line
	}
	if j.need.Language == Python {
		line = "PYTHONPATH=" + text.ShellWord(dir+":"+dir+"/src:"+dir+"/.deps") + " " + line
	}
	return line
}

// tryProgram starts a program or a service, and puts the examples to it.
func (j *job) tryProgram(ctx context.Context) error {
	s, err := j.openStage()
	if err == nil {
		defer s.close()
		if !j.record.Scaffolded {
			err = s.linkProject()
		}
	}
	if err != nil {
		return err
	}
	if j.need.Type == WebService {
		return s.checkService(ctx)
	}
	v, err := judge(j.record.Examples, func(e example) (answer, error) { return s.answer(ctx, e) }, j.log)
	if err != nil {
		return err
	}
	switch err := j.accept(v); {
	case err != nil:
		return err
	case v.passed > 0:
		j.passed("start")
		return nil
	case !j.record.Scaffolded && !j.o.Sandbox.Status().Tier.Confines():
		return nil // Nobody asked for the caller's program to be run, and nothing would contain what it does.
	}
	return s.checkStart(ctx)
}

// An ending is how one run of the program went.
type ending struct {
	stdout, stderr string
	code           int
	timedOut       bool
}

func (s *stage) runProgram(ctx context.Context, e example, patience time.Duration) (ending, error) {
	_ = s.files.Remove("input") // The last run may have put a pipe in its place.
	if err := s.files.WriteFile("input", []byte(e.Input), 0o644); err != nil {
		return ending{}, err
	}
	c := s.command()
	c.Args = e.words()
	// ulimit ends a program that prints without end, at 64 MiB.
	p, err := s.launch(ctx, "ulimit -f 131072; "+s.runCommand(s.dir, s.artifact)+` "$@" <../input >../output`, c, nil, func(string) {})
	if err != nil {
		return ending{}, err
	}
	bounded, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	end := ending{stderr: p.wait(bounded)}
	end.timedOut = bounded.Err() != nil
	end.code, end.stdout = p.ExitCode(), text.Valid(string(readFile(s.files, "output", maxAnswerBytes)))
	if info, err := s.files.Stat("output"); err == nil && info.Size() > maxAnswerBytes {
		end.stdout = fmt.Sprintf("[more than %d MiB]", maxAnswerBytes>>20)
	}
	return end, ctx.Err()
}

func (s *stage) answer(ctx context.Context, e example) (answer, error) {
	end, err := s.runProgram(ctx, e, examplePatience)
	a := answer{output: end.stdout, evidence: end.stderr}
	if end.timedOut {
		a.failure = fmt.Sprintf("It did not end within %v.", examplePatience)
	} else if end.code != 0 {
		a.failure = fmt.Sprintf("It exited with code %d, and must exit with 0.", end.code)
	}
	return a, err
}

var (
	// unloadable is what interpreters say of code that no input can make work.
	unloadable = regexp.MustCompile(`(?m)^(ModuleNotFoundError|ImportError|IndentationError|NameError|ReferenceError)\b|Cannot find (module|package) '|: command not found$|\.sh: line \d+: \S+\.sh: No such file`)
	// crashed is how each language reports an error that nothing caught.
	crashed = regexp.MustCompile(`(?m)^(Traceback \(most recent|panic: |fatal error: |Node\.js v\d)| panicked at `)
	// accidental is what differs between two reports of one crash.
	accidental = regexp.MustCompile(`0x[0-9a-f]+|' \(\d+\) panicked`)
)

// checkStart knows no input that is right. So a program may refuse what it is given, or even crash on it, but
// it may not lack a part, nor crash in the same way whatever it is given.
func (s *stage) checkStart(ctx context.Context) error {
	var last string
	for _, e := range []example{{}, {Args: []literal{"1", "1", "1", "1"}, Input: "1\n"}} {
		end, err := s.runProgram(ctx, e, startPatience)
		if err != nil {
			return err
		}
		report := accidental.ReplaceAllString(end.stderr, "")
		if unloadable.MatchString(report) || !end.timedOut && (end.code == 126 || end.code == 127 || crashed.MatchString(report) && report == last) {
			return s.doubt(flawf(tool.CodeDoesNotStart, "%s does not start. Run from an empty folder, it exited with code %d.\n%s", s.artifact, end.code, strings.TrimSpace(end.stderr)))
		}
		if end.timedOut || end.code == 0 {
			break
		}
		last = report
	}
	s.passed("start")
	return nil
}
