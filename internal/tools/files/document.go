package files

import (
	"bytes"
	"cmp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const utf8BOM = "\uFEFF"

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

// isLegacy reports whether text is in a one-byte encoding, and not UTF-8 with a flaw.
func isLegacy(data []byte) bool {
	return !utf8.Valid(data) && !bytes.ContainsFunc(data, func(r rune) bool { return r >= utf8.RuneSelf && r != utf8.RuneError })
}

func parseDocument(path string, data []byte) (*document, error) {
	d := &document{encoding: encoding.Nop, newline: "\n"}
	switch {
	case bytes.HasPrefix(data, []byte(utf8BOM)):
		d.bom = utf8BOM
	case bytes.HasPrefix(data, []byte("\xff\xfe")):
		d.bom, d.encoding = "\xff\xfe", unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	case bytes.HasPrefix(data, []byte("\xfe\xff")):
		d.bom, d.encoding = "\xfe\xff", unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	case isLegacy(data):
		d.encoding = charmap.Windows1252
	}
	data = data[len(d.bom):]
	decoded, _ := d.encoding.NewDecoder().Bytes(data)
	if again, err := d.encoding.NewEncoder().Bytes(decoded); err != nil || !bytes.Equal(again, data) {
		d.encoding, decoded = encoding.Nop, data // The lines that a patch leaves alone must keep their bytes.
	}
	if bytes.IndexByte(decoded, 0) >= 0 {
		return nil, tool.Invalid("%q is a binary file of %d bytes, and a patch changes only text", path, len(d.bom)+len(data))
	}
	if bytes.Count(decoded, []byte("\r\n"))*2 > bytes.Count(decoded, []byte("\n")) {
		d.newline = "\r\n"
	}
	for whole := range strings.Lines(string(decoded)) {
		text, finished := strings.CutSuffix(whole, "\n")
		if finished {
			text = strings.TrimSuffix(text, "\r")
		}
		d.lines, d.unfinished = append(d.lines, line{text, whole[len(text):]}), !finished
	}
	return d, nil
}

func (d *document) bytes(path string) ([]byte, error) {
	var all bytes.Buffer
	for i, l := range d.lines {
		all.WriteString(l.text)
		if i < len(d.lines)-1 || !d.unfinished {
			all.WriteString(cmp.Or(l.ending, d.newline))
		}
	}
	data, err := d.encoding.NewEncoder().Bytes(all.Bytes())
	if err != nil {
		return nil, tool.Invalid("%q is in the encoding %v, which lacks a character of the patch; write_file can replace it in UTF-8", path, d.encoding)
	}
	return append([]byte(d.bom), data...), nil
}
