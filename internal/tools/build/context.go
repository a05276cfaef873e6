package build

import (
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tools/build/llm"
)

func shorten(s string, limit int) string {
	return text.CutMiddle(s, limit, func(int, int) string { return "\n[The middle is left out. Read or print a smaller part to see it.]\n" })
}

// trim fits the turns into a number of bytes: it shortens old results first, then drops the oldest
// turns, and at last shortens the newest turn's results.
func trim(turns []*llm.Turn, limit int) (_ []*llm.Turn, dropped int) {
	const brief = 400
	size := 0
	for _, t := range turns {
		size += t.Size()
	}
	abridge := func(t *llm.Turn) {
		for i := 0; i < len(t.Results) && size > limit; i++ {
			if r := &t.Results[i]; len(r.Text) > 2*brief {
				size -= len(r.Text)
				r.Text = shorten(r.Text, brief)
				size += len(r.Text)
			}
		}
	}
	for _, t := range turns[:max(len(turns)-1, 0)] {
		abridge(t)
	}
	for ; size > limit && len(turns) > 1; turns, dropped = turns[1:], dropped+1 {
		size -= turns[0].Size()
	}
	if len(turns) == 1 {
		abridge(turns[0])
	}
	return turns, dropped
}
