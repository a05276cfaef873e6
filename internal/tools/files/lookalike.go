package files

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// plain gives one spelling for texts that look alike.
func plain(s string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.Is(unicode.Cf, r):
			return -1
		case unicode.Is(unicode.Pd, r), r == '−':
			return '-'
		case r == '‘' || r == '’':
			return '\''
		case r == '“' || r == '”':
			return '"'
		}
		return r
	}, norm.NFKC.String(s))
}

// difference names the first character in which two texts that look alike differ.
func difference(actual, sent string) string {
	a, b := []rune(actual), []rune(sent)
	at := 0
	for at < min(len(a), len(b)) && a[at] == b[at] {
		at++
	}
	name := func(s []rune) string {
		switch {
		case at == len(s):
			return "nothing"
		case at+1 < len(s) && unicode.Is(unicode.Mn, s[at+1]):
			return fmt.Sprintf("%U and the combining mark %U (NFD)", s[at], s[at+1])
		case slices.Contains([]rune{'\u00a0', '\u2007', '\u202f'}, s[at]):
			return fmt.Sprintf("%U (a no-break space)", s[at])
		}
		return fmt.Sprintf("%U", s[at])
	}
	return fmt.Sprintf("it has %s where yours has %s", name(a), name(b))
}

// explainAt is explain that, for a path that does not exist, also names one that looks like it.
func (t tree) explainAt(path, resolved string, err error) error {
	if !errors.Is(err, fs.ErrNotExist) {
		return explain(path, err)
	}
	found := t.base(resolved)
	for name := range strings.SplitSeq(strings.TrimPrefix(resolved[len(found):], "/"), "/") {
		if _, missing := t.lstat(filepath.Join(found, name)); missing != nil {
			if name = t.lookalikeIn(found, name); name == "" {
				return explain(path, err)
			}
		}
		found = filepath.Join(found, name)
	}
	if found == resolved || t.view.Access(found) < sandbox.ReadOnly {
		return explain(path, err)
	}
	return tool.Answerf(tool.ResourceNotFound, tool.CodeNotFound, "%q does not exist, but %+q does, which only looks the same: %s",
		path, text.Valid(t.relative(found)), difference(found, resolved))
}

func (t tree) lookalikeIn(folder, name string) string {
	dir, err := t.openFolder(folder)
	if err != nil {
		return ""
	}
	defer dir.Close()
	entries, _ := fs.ReadDir(dir.FS(), ".")
	want := strings.TrimSpace(plain(name))
	for _, entry := range entries {
		if strings.EqualFold(strings.TrimSpace(plain(entry.Name())), want) {
			return entry.Name()
		}
	}
	return ""
}
