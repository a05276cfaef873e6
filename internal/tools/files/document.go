package files

import (
	"bytes"
	"cmp"
	"strings"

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

func parseDocument(path string, data []byte) (*document, error) {
	d := &document{newline: "\n"}
	d.bom, d.encoding = encodingOf(data)
	data = data[len(d.bom):]
	decoded := decode(d.encoding, data)
	if again, err := d.encoding.NewEncoder().Bytes(decoded); err != nil || !bytes.Equal(again, data) {
		d.encoding, decoded = encoding.Nop, data // The lines that a patch leaves alone must keep their bytes.
	}
	if bytes.IndexByte(decoded, 0) >= 0 {
		return nil, tool.Invalid("%q is a binary file of %d bytes, and a patch changes only text", path, len(d.bom)+len(data))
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

func (d *document) bytes(path string) ([]byte, error) {
	data, err := d.encoding.NewEncoder().Bytes([]byte(d.text()))
	if err != nil {
		return nil, tool.Invalid("%q is in the encoding %v, which lacks a character of the patch; write_file can replace it in UTF-8", path, d.encoding)
	}
	return append([]byte(d.bom), data...), nil
}
