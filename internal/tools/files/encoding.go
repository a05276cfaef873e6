package files

import (
	"bufio"
	"bytes"
	"io"
	"unicode/utf8"

	"golang.org/x/net/html/charset"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const (
	utf8BOM = "\uFEFF"
	// sniffedBytes is how far into a file a NUL marks it as binary.
	sniffedBytes = 4096
)

// encodingNamed reads the argument "encoding". It gives nil for none.
func encodingNamed(name string) (encoding.Encoding, error) {
	if name == "" {
		return nil, nil
	}
	named, err := htmlindex.Get(name)
	if err != nil || named == encoding.Replacement {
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
