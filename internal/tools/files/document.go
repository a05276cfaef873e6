package files

import (
	"bytes"
	"cmp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// A document is a text file as lines, with what it takes to write it back as it was saved.
type document struct {
	bom      string
	encoding encoding.Encoding
	lines    []line
	// newline is the ending that most lines have, and unfinished says that the last has none.
	newline    string
	unfinished bool
}

type line struct{ text, ending string }

// parseDocument reads a file in the encoding that its byte order mark names, or else in named, which may be nil.
func parseDocument(path string, data []byte, named encoding.Encoding) (*document, error) {
	saved := encodingOf(data, named)
	d := &document{newline: "\n", encoding: cmp.Or(saved, encoding.Nop)}
	decoded, _ := d.encoding.NewDecoder().Bytes(data) // These decoders replace what they cannot read.
	if bytes.IndexByte(decoded, 0) >= 0 {
		return nil, tool.Invalid("%q is a binary file of %d bytes, and a patch changes only text", path, len(data))
	}
	if saved == nil && !utf8.Valid(data) {
		return nil, needsEncoding(path)
	}
	// The lines that a patch leaves alone must keep their bytes.
	if again, err := d.encoding.NewEncoder().Bytes(decoded); err != nil || !bytes.Equal(again, data) {
		return nil, tool.Invalid(`%q has bytes that would not survive an edit in the encoding %v; name another, or "utf-8" to leave them as they are`, path, d.encoding)
	}
	if rest, marked := bytes.CutPrefix(decoded, []byte(utf8BOM)); marked {
		d.bom, decoded = utf8BOM, rest
	}
	if bytes.Count(decoded, []byte("\r\n"))*2 > bytes.Count(decoded, []byte("\n")) {
		d.newline = "\r\n"
	}
	d.split(string(decoded))
	return d, nil
}

// split makes all the document's lines anew.
func (d *document) split(all string) {
	d.lines = nil
	for whole := range strings.Lines(all) {
		text, finished := strings.CutSuffix(whole, "\n")
		if finished {
			text = strings.TrimSuffix(text, "\r")
		}
		d.lines, d.unfinished = append(d.lines, line{text, whole[len(text):]}), !finished
	}
}

func (d *document) text() string {
	var all strings.Builder
	for i, l := range d.lines {
		all.WriteString(l.text)
		if i < len(d.lines)-1 || !d.unfinished {
			all.WriteString(cmp.Or(l.ending, d.newline))
		}
	}
	return all.String()
}

func (d *document) bytes(path string) ([]byte, error) { return d.encode(path, d.text()) }

func (d *document) encode(path, text string) ([]byte, error) {
	data, err := d.encoding.NewEncoder().Bytes([]byte(d.bom + text))
	if err != nil {
		return nil, tool.Invalid(`%q is in the encoding %v, which lacks a character of the new text; write_file with "encoding": "utf-8" can convert it`, path, d.encoding)
	}
	return data, nil
}
