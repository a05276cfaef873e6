package shell

import (
	"strings"
	"testing"
)

var shown = map[string]string{
	"plain\r\ntext \n": "plain\r\ntext \n", "10%\r20%\r100%\ndone\n": "100%\ndone\n", "longer\rab": "abnger", "longer\r\x1b[Kab": "ab",
	"\x1b[1;31mréd\x1b[0m\x1b(B\n": "réd\n", "ab\b\bc\a": "cb", "\x1b]0;title\a\x1b]8;;http://a\x1b\\link\x1b]8;;\x1b\\": "link",
	"a 1\nb 1\n\x1b[2A\x1b[2Ka 2\n\x1b[2Kb 2\n": "a 2\nb 2\n", "a\nb\nc\x1b[1F\x1b[Jd": "a\nd", "error\n\x1b[H\x1b[2Jnext": "error\nnext",
	"\x1b[?25la\x1b[3Cb\x1b[1Gc": "c   b", "\x1b7ab\x1b8c": "cb", "cut\x1b[3": "cut",
	"1%\n\x1bM\x1b[K2%\n": "2%\n", "a\x1bP$qm\x1b\\b": "ab",
}

func TestOutputIsWhatATerminalWouldShow(t *testing.T) {
	for output, want := range shown {
		if got := rendered(output); got != want {
			t.Errorf("%q is shown as %q, want %q", output, got, want)
		}
	}
}

func FuzzTerminal(f *testing.F) {
	for output := range shown {
		f.Add(output)
	}
	f.Fuzz(func(t *testing.T, output string) {
		if got := rendered(output); strings.Contains(got, "\x1b") || len(got) > 20*len(output)+screenRows*screenColumns {
			t.Errorf("%q is shown as %q", output, got)
		}
	})
}
