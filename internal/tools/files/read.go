package files

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

const (
	defaultLines = 2000
	maxReadBytes = 8 << 20
)

var readFileSpec = tool.Spec{
	Name:        "read_file",
	Description: "Read a text file or an image in the workspace.",
	Schema: []byte(`{"type":"object","properties":{
"path":{"type":"string","minLength":1,"maxLength":4096},
"offset":{"type":"integer","minimum":0,"default":1,"description":"The first line."},
"limit":{"type":"integer","minimum":1,"default":2000},
"line_numbers":{"type":"boolean","default":false},
"encoding":{"type":"string","maxLength":40}},
"required":["path"],"additionalProperties":false}`),
	Unlisted: []string{"encoding"},
	ReadOnly: true,
	Default:  tool.Allow,
}

type readFileArgs struct {
	Path        string `json:"path"`
	Offset      int    `json:"offset"`
	Limit       int    `json:"limit"`
	LineNumbers bool   `json:"line_numbers"`
	Encoding    string `json:"encoding"`
}

func (w *workspace) readFile(ctx context.Context, call *tool.Call, a readFileArgs) (tool.Output, error) {
	t := w.tree(call)
	resolved, err := t.locate(a.Path, sandbox.ReadOnly)
	if err != nil {
		return tool.Output{}, err
	}
	f, info, err := t.openFile(a.Path, resolved)
	if err != nil {
		return tool.Output{}, err
	}
	defer f.Close()
	named, err := encodingNamed(a.Encoding)
	if err != nil {
		return tool.Output{}, err
	}
	if kind := imageType(f); kind != "" {
		return readImage(f, a.Path, kind, info.Size())
	}
	read := versionOf(f, info) // First, so that a change during the read counts as a later one.
	part, err := readText(f, a.Path, info.Size(), named, func(r io.Reader) ([]byte, error) {
		// Secrets are masked first, since a part of one would not be known for what it is.
		return readLines(ctx, bufio.NewReader(&redacting{from: r, redactor: call.Secrets.StreamByLine()}), a, w.textRoom())
	})
	if err != nil {
		return tool.Output{}, err
	}
	w.seen.set(w.keyOf(call, resolved), read)
	return tool.Output{Text: cmp.Or(part, "[The file is empty.]")}, nil
}

// readLines ends with the last line that fits in room. A first line that does not fit is given all the same.
func readLines(ctx context.Context, r *bufio.Reader, a readFileArgs, room int) ([]byte, error) {
	offset, limit := max(a.Offset, 1), cmp.Or(a.Limit, defaultLines)
	var out []byte
	lines, lineStart := 0, 0
	more := func(line int) []byte { return fmt.Appendf(out, "[More lines follow. Go on with offset %d.]", line) }
	for line := 1; ctx.Err() == nil; {
		piece, err := r.ReadSlice('\n')
		starts := lines < line
		if len(piece) > 0 {
			lines = line
		}
		if starts {
			lineStart = len(out)
		}
		switch {
		case line < offset || len(piece) == 0:
		case line-offset >= limit:
			return more(line), nil
		case len(out) > maxReadBytes:
			out, _ = text.SplitPartial(out)
			return fmt.Appendf(out, "\n[Stopped in line %d, at the limit of %d MiB for one read.]", line, maxReadBytes>>20), nil
		case starts && a.LineNumbers:
			out = fmt.Appendf(out, "%6d\t%s", line, piece)
		default:
			out = append(out, piece...)
		}
		switch {
		case len(out) > room && line > offset && len(piece) > 0:
			out = out[:lineStart]
			return more(line), nil
		case err == nil:
			line++
		case errors.Is(err, io.EOF) && lines < offset && offset > 1:
			return nil, tool.Invalid("%s has %d lines and offset is %d; use a smaller offset", a.Path, lines, offset)
		case errors.Is(err, io.EOF):
			return out, nil
		case !errors.Is(err, bufio.ErrBufferFull):
			return nil, err
		}
	}
	return nil, ctx.Err()
}

// redacting reads through a redactor.
type redacting struct {
	from     io.Reader
	redactor tool.Redactor
	ready    string
	err      error
}

func (r *redacting) Read(p []byte) (int, error) {
	for r.ready == "" && r.err == nil {
		var n int
		n, r.err = r.from.Read(p)
		r.ready = r.redactor.Next(string(p[:n]))
		if errors.Is(r.err, io.EOF) {
			r.ready += r.redactor.Flush()
		}
	}
	if r.ready == "" {
		return 0, r.err
	}
	n := copy(p, r.ready)
	r.ready = r.ready[n:]
	return n, nil
}
