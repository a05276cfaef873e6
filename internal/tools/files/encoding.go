package files

import (
	"bufio"
	"bytes"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const (
	utf8BOM = "\uFEFF"
	// sniffedBytes is how far into a file a NUL marks it as binary.
	sniffedBytes = 4096
)

var marks = map[string]encoding.Encoding{
	utf8BOM:    encoding.Nop,
	"\xff\xfe": unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM),
	"\xfe\xff": unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
}

// encodingOf says how text was saved: as its byte order mark says, else in UTF-8, or in Windows-1252
// if it is not UTF-8 and no part of it is.
func encodingOf(data []byte) (bom string, _ encoding.Encoding) {
	for mark, marked := range marks {
		if bytes.HasPrefix(data, []byte(mark)) {
			return mark, marked
		}
	}
	if !utf8.Valid(data) && !bytes.ContainsFunc(data, func(r rune) bool { return r >= utf8.RuneSelf && r != utf8.RuneError }) {
		return "", charmap.Windows1252
	}
	return "", encoding.Nop
}

func decode(from encoding.Encoding, data []byte) []byte {
	decoded, _ := from.NewDecoder().Bytes(data) // These decoders replace what they cannot read.
	return decoded
}

// readText gives, in UTF-8, the part of a file that pick reads. It refuses a binary file.
func readText(f io.Reader, path string, size int64, pick func(io.Reader) ([]byte, error)) (string, error) {
	r := bufio.NewReader(f)
	start, _ := r.Peek(len(utf8BOM))
	if bom, marked := encodingOf(start); bom != "" { // Lines cannot be told in UTF-16.
		_, _ = r.Discard(len(bom))
		r = bufio.NewReader(marked.NewDecoder().Reader(r))
	}
	if start, _ := r.Peek(sniffedBytes); bytes.IndexByte(start, 0) >= 0 {
		return "", tool.Invalid("%q is a binary file of %d bytes, not text", path, size)
	}
	part, err := pick(r)
	_, saved := encodingOf(part)
	return string(decode(saved, part)), err
}
