package files

import (
	"bufio"
	"bytes"
	"cmp"
	"io"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/html/charset"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/ianaindex"
	"golang.org/x/text/encoding/unicode"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const (
	utf8BOM = "\uFEFF"
	// sniffedBytes is how far into a file a NUL marks it as binary.
	sniffedBytes = 4096
)

// otherNames gives the web's name for those that Python and Windows use.
var otherNames = map[string]string{
	"cp932": "shift_jis", "cp936": "gbk", "cp949": "euc-kr", "cp950": "big5", "cp874": "windows-874",
	"euc-jp": "euc-jp", "euc-kr": "euc-kr", "latin-1": "latin1", "utf-8-sig": "utf-8",
}

// encodingNamed reads the argument "encoding". It gives nil for none.
func encodingNamed(name string) (encoding.Encoding, error) {
	if name == "" {
		return nil, nil
	}
	named, err := htmlindex.Get(cmp.Or(otherNames[strings.ReplaceAll(strings.ToLower(name), "_", "-")], name))
	if err != nil {
		named, _ = ianaindex.IANA.Encoding(name) // It has the code pages of DOS.
	}
	if named == nil || named == encoding.Replacement {
		return nil, tool.Invalid("the encoding %q is not known; use a name such as utf-8, utf-16le, shift_jis, gbk, euc-kr or windows-1252", name)
	}
	if named == unicode.UTF8 {
		return encoding.Nop, nil // Bytes that are not UTF-8 stay as they are.
	}
	return named, nil
}

// encodingOf gives the encoding that a file's byte order mark names, or else the one that the call does, which may be nil.
func encodingOf(start []byte, named encoding.Encoding) encoding.Encoding {
	if _, name, marked := charset.DetermineEncoding(start[:min(len(start), len(utf8BOM))], ""); marked {
		named, _ = encodingNamed(name)
	}
	return named
}

func needsEncoding(path string) error {
	return tool.Invalid(`%q is not UTF-8 and has no byte order mark, so its encoding is not known. Repeat the call with "encoding", `+
		`such as "shift_jis", "gbk" or "windows-1252"; "utf-8" leaves the stray bytes as they are`, path)
}

// nonASCII counts the characters of UTF-8 beyond ASCII, and the bytes that are not UTF-8.
func nonASCII(data []byte) (characters, stray int) {
	for len(data) > 0 {
		r, size := utf8.DecodeRune(data)
		if size > 1 {
			characters++
		} else if r == utf8.RuneError {
			stray++
		}
		data = data[size:]
	}
	return characters, stray
}

// garbles refuses a change that the encoding named in the call would garble, since the file is evidently in another.
func (c *change) garbles(old []byte) error {
	if c.encoding == nil || encodingOf(old, nil) != nil {
		return nil
	}
	characters, stray := nonASCII(old)
	charactersAfter, strayAfter := nonASCII(c.content)
	replacements := func(data []byte) int { return bytes.Count(data, []byte("\uFFFD")) }
	switch {
	case c.encoding != encoding.Nop && c.patched && stray == 0 && characters > 0 && strayAfter > 0:
		return tool.Invalid(`%q is UTF-8, and the edit would mix %v into it, so nothing was changed. Edit it in a call without "encoding"`, c.path, c.encoding)
	case c.encoding == encoding.Nop && stray > characters && strayAfter > 0 && charactersAfter > characters:
		return tool.Invalid(`%q is not UTF-8, and the edit would mix UTF-8 into it, so nothing was changed. Name its real "encoding"`, c.path)
	case stray > strayAfter && replacements(c.content) > replacements(old):
		return tool.Invalid(`U+FFFD only stands for bytes of %q that are not UTF-8, and writing it would destroy them, so nothing was changed. `+
			`Name the file's real "encoding", or edit other lines with apply_patch`, c.path)
	}
	return nil
}

// readText gives, in UTF-8, the part of a file that pick reads. It refuses a binary file.
func readText(f io.Reader, path string, size int64, named encoding.Encoding, pick func(io.Reader) ([]byte, error)) (string, error) {
	r := bufio.NewReader(f)
	start, _ := r.Peek(len(utf8BOM))
	saved := encodingOf(start, named)
	if saved != nil {
		r = bufio.NewReader(saved.NewDecoder().Reader(r))
	}
	if start, _ := r.Peek(sniffedBytes); bytes.IndexByte(start, 0) >= 0 {
		return "", tool.Invalid("%q is a binary file of %d bytes, not text", path, size)
	} else if bytes.HasPrefix(start, []byte(utf8BOM)) {
		_, _ = r.Discard(len(utf8BOM))
	}
	part, err := pick(r)
	if saved == nil && !utf8.Valid(part) {
		return "", needsEncoding(path)
	}
	return string(part), err
}
