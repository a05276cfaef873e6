package files

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/toolsidecar/toolsidecar/internal/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const (
	defaultLines = 2000
	maxReadBytes = 8 << 20
	// sniffedBytes is how far into a file a NUL marks it as binary.
	sniffedBytes = 4096
)

var readFileSpec = tool.Spec{
	Name:        "read_file",
	Description: "Read a text file in the workspace.",
	Schema: []byte(`{"type":"object","properties":{
"path":{"type":"string","minLength":1,"maxLength":4096,"description":"Relative to the workspace, or absolute inside it."},
"offset":{"type":"integer","minimum":0,"default":1,"description":"The first line to read, counted from 1."},
"limit":{"type":"integer","minimum":1,"default":2000,"description":"The most lines to read."}},
"required":["path"],"additionalProperties":false}`),
	ReadOnly: true,
	Default:  tool.Allow,
}

type readFileArgs struct {
	Path   string `json:"path"`
	Offset int    `json:"offset"`
	Limit  int    `json:"limit"`
}

func (w *workspace) readFile(ctx context.Context, call *tool.Call, a readFileArgs) (tool.Output, error) {
	t := w.tree(call)
	resolved, err := t.resolve(a.Path, sandbox.ReadOnly)
	if err != nil {
		return tool.Output{}, err
	}
	f, info, err := t.openFile(a.Path, resolved)
	if err != nil {
		return tool.Output{}, err
	}
	defer f.Close()
	r := bufio.NewReader(transform.NewReader(f, unicode.BOMOverride(encoding.Nop.NewDecoder())))
	if start, _ := r.Peek(sniffedBytes); bytes.IndexByte(start, 0) >= 0 {
		return tool.Output{}, tool.Invalid("%q is a binary file of %d bytes, not text", a.Path, info.Size())
	}
	text, err := readLines(ctx, r, a.Path, max(a.Offset, 1), cmp.Or(a.Limit, defaultLines))
	if err != nil {
		return tool.Output{}, err
	}
	if isLegacy([]byte(text)) {
		text, _ = charmap.Windows1252.NewDecoder().String(text) // Every byte has a meaning in it.
	}
	return tool.Output{Text: cmp.Or(text, "[The file is empty.]")}, nil
}

func readLines(ctx context.Context, r *bufio.Reader, path string, offset, limit int) (string, error) {
	var out []byte
	lines := 0
	for line := 1; ctx.Err() == nil; {
		piece, err := r.ReadSlice('\n')
		if len(piece) > 0 {
			lines = line
		}
		switch {
		case line < offset || len(piece) == 0:
		case line-offset >= limit:
			return fmt.Sprintf("%s[More lines follow. Go on with offset %d.]", out, line), nil
		case len(out) > maxReadBytes:
			return fmt.Sprintf("%s\n[Stopped in line %d, at the limit of %d MiB for one read.]", out, line, maxReadBytes>>20), nil
		default:
			out = append(out, piece...)
		}
		switch {
		case err == nil:
			line++
		case errors.Is(err, io.EOF) && lines < offset && offset > 1:
			return "", tool.Invalid("%s has %d lines and offset is %d; use a smaller offset", path, lines, offset)
		case errors.Is(err, io.EOF):
			return string(out), nil
		case !errors.Is(err, bufio.ErrBufferFull):
			return "", err
		}
	}
	return "", ctx.Err()
}
