package build

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

const (
	maxLine = 64 << 10
	// keptOutput is how much of the start, and of the end, of a failed check's output the model is shown.
	keptOutput = 3 << 10
)

// lineWriter passes on whole lines, so that no secret or character is split between two pieces.
type lineWriter struct {
	mu      sync.Mutex
	pending []byte
	take    func(lines string)
}

func (w *lineWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pending = append(w.pending, p...)
	end := bytes.LastIndexByte(w.pending, '\n') + 1
	if len(w.pending)-end > maxLine {
		whole, _ := text.SplitPartial(w.pending)
		end = len(whole)
	}
	if end > 0 && w.take != nil {
		w.take(string(w.pending[:end]))
	}
	w.pending = w.pending[:copy(w.pending, w.pending[end:])]
	return len(p), nil
}

// flush passes on the rest. What comes later is dropped.
func (w *lineWriter) flush() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.pending) > 0 && w.take != nil {
		w.take(string(w.pending) + "\n")
	}
	w.take = nil
}

// A step is a command that the sidecar itself runs for a build.
type step struct {
	*sandbox.Process
	writer     lineWriter
	head, tail string
	size       int
}

// start runs a line. read, if set, sees each line of its output, and says whether people should too.
func (j *job) start(ctx context.Context, line string, c sandbox.Command, read func(line string) (show bool)) (*step, error) {
	j.log("$ "+line, "")
	return j.launch(ctx, line, c, read, j.show)
}

// launch is start with the output going to show. The line finds c.Args in "$@", and runs in the build's
// folder unless c has a Root.
func (j *job) launch(ctx context.Context, line string, c sandbox.Command, read func(line string) bool, show func(lines string)) (*step, error) {
	s := new(step)
	s.writer.take = func(lines string) {
		var shown strings.Builder
		for l := range strings.Lines(lines) {
			if read == nil || read(strings.TrimRight(l, "\r\n")) {
				shown.WriteString(l)
			}
		}
		if shown.Len() == 0 {
			return
		}
		show(shown.String())
		lines = j.clean(shown.String())
		if s.size += len(lines); s.tail == "" {
			more := text.Head(lines, keptOutput-len(s.head))
			s.head, lines = s.head+more, lines[len(more):]
		}
		s.tail = text.Tail(s.tail+lines, keptOutput)
	}
	c.Session, c.Output = j.call.Session.ID, &s.writer
	c.Root, c.Dir = cmp.Or(c.Root, j.dir), cmp.Or(c.Dir, j.dir)
	c.Args = append([]string{"/bin/sh", "-c", line, "sh"}, c.Args...)
	var err error
	if s.Process, err = j.o.Sandbox.Start(ctx, c); err != nil {
		return nil, tool.Answerf(tool.SandboxFailure, tool.CodeStartFailed, "the build's command could not be started: %v", err)
	}
	return s, nil
}

// stop ends the step, and gives the start and the end of its output.
func (s *step) stop() string {
	s.Kill()
	<-s.Exited()
	s.writer.flush()
	output := s.head + s.tail
	if gap := s.size - len(output); gap > 0 {
		output = fmt.Sprintf("%s\n[%d bytes are left out here.]\n%s", s.head, gap, s.tail)
	}
	return strings.TrimSpace(output + strings.Join(s.Notes(), "\n"))
}

// wait is stop, once the step has exited or ctx has ended.
func (s *step) wait(ctx context.Context) string {
	defer context.AfterFunc(ctx, s.Kill)()
	<-s.Exited()
	return s.stop()
}

// execute runs a line to its end. If it fails, the error is a flaw with the code.
func (j *job) execute(ctx context.Context, code, line string, c sandbox.Command, read func(string) bool) error {
	s, err := j.start(ctx, line, c, read)
	if err != nil {
		return err
	}
	output := s.wait(ctx)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case s.ExitCode() != 0:
		return flawf(code, "`%s` failed with exit code %d.\n%s", line, s.ExitCode(), output)
	}
	return nil
}

// A flaw is a check that the software failed, and that a model may be able to mend.
type flaw struct{ code, message string }

func (f *flaw) Error() string { return f.message }

func flawf(code, format string, args ...any) error {
	return &flaw{code, fmt.Sprintf(format, args...)}
}
