package text_test

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

func TestCutsKeepBothEndsAndWholeCharacters(t *testing.T) {
	marker := func(offset, n int) string { return fmt.Sprintf("[%d+%d]", offset, n) }
	for _, c := range []struct {
		in       string
		limit    int
		cut, fit string
	}{
		{"abcd", 4, "abcd", "abcd"},
		{"abcdefghijklmnop", 12, "abcdef[6+4]klmnop", "ab[2+12]op"},
		{"éééé", 6, "é[2+4]é", "[0+8]"},
		{"abcd", 1, "[0+4]", "[0+4]"},
	} {
		if cut, fit := text.CutMiddle(c.in, c.limit, marker), text.Fit(c.in, c.limit, marker); cut != c.cut || fit != c.fit {
			t.Errorf("%q in %d bytes: cut %q and fit %q, want %q and %q", c.in, c.limit, cut, fit, c.cut, c.fit)
		}
	}
}

func TestShellReadsAQuotedWordBack(t *testing.T) {
	for _, word := range []string{"", "plain", "a b", `it's "$HOME" \`, "a\nb\r", "\t'; echo x #", " a  b\u0378", "*", "~", "a>=1;b", "\xff!"} {
		out, err := exec.CommandContext(t.Context(), "sh", "-c", "printf '<%s>' "+text.ShellWord(word)).Output()
		if err != nil || string(out) != "<"+word+">" {
			t.Errorf("%q came back as %q, error %v", word, out, err)
		}
	}
}
