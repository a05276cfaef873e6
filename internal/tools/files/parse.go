package files

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// An edit is a patch's part for one file. One that adds has no from, and one that deletes no to.
type edit struct {
	from, to string
	// either says that from and to are two names for one file, as in "diff a.orig a".
	either     bool
	executable *bool
	hunks      []*hunk
	// replacement stands in the place of hunks.
	replacement *replacement
}

type hunk struct {
	// anchors are lines that come before it, in order, with the spaces that follow "@@".
	anchors []string
	// start is the number of its first old line, or for an insertion of the line before. -1: not given.
	start int
	lines []hunkLine
	atEnd bool
	// These hold a "\ No newline at end of file" for either side.
	oldUnfinished, newUnfinished bool
}

type hunkLine struct {
	// op is ' ', '-' or '+'. bare marks an empty line of the patch, which may be mere spacing.
	op   byte
	text string
	bare bool
	// ending is "\r\n" if the line ends so in a patch whose own lines do not.
	ending string
}

type parser struct {
	lines []string
	// crlf marks the lines that end in CRLF, and saved says that the patch as a whole was saved so.
	crlf  []bool
	saved bool
	at    int
	edits []*edit
}

func (p *parser) fail(format string, args ...any) error {
	where := "The patch ends too early"
	if p.at < len(p.lines) {
		where = fmt.Sprintf("Line %d of the patch (%q) cannot be read", p.at+1, text.Clip(p.lines[p.at], 200))
	}
	return tool.Answerf(tool.InvalidParameters, tool.CodeInvalidPatch, "%s: %s. Nothing was changed.", where, fmt.Sprintf(format, args...))
}

func (p *parser) peek(ahead int) string {
	if p.at+ahead < len(p.lines) {
		return p.lines[p.at+ahead]
	}
	return ""
}

// marker takes the current line if it starts with the prefix, and gives the rest.
func (p *parser) marker(prefix string) (string, bool) {
	rest, ok := strings.CutPrefix(p.peek(0), prefix)
	if ok {
		p.at++
	}
	return strings.TrimSpace(rest), ok
}

func parsePatch(input string) ([]*edit, error) {
	p := new(parser)
	for l := range strings.Lines(strings.TrimPrefix(input, "\uFEFF")) {
		p.lines = append(p.lines, strings.TrimSuffix(strings.TrimSuffix(l, "\n"), "\r"))
		p.crlf = append(p.crlf, strings.HasSuffix(l, "\r\n"))
	}
	// What comes before is a code fence, a shell's here-document or a commit message.
	for p.at < len(p.lines) && tidyHeader(p.peek(0)) != beginPatch && !p.atDiffHeader() {
		p.at++
	}
	p.saved = p.at < len(p.lines) && p.crlf[p.at]
	var err error
	switch {
	case p.at == len(p.lines):
		err = tool.Answerf(tool.InvalidParameters, tool.CodeInvalidPatch, `input is no patch. Start it with "*** Begin Patch" and "*** Update File: PATH", or send a unified diff with "---", "+++" and "@@" lines.`)
	case p.atDiffHeader():
		err = p.unified()
	default:
		tidyHeaders(p.lines[p.at:])
		err = p.envelopes()
	}
	if err == nil && len(p.edits) == 0 {
		err = p.fail("it names no file")
	}
	return p.edits, err
}

// envelopes reads the format that starts with "*** Begin Patch".
func (p *parser) envelopes() error {
	for open := false; p.at < len(p.lines) || open; {
		var err error
		switch l := strings.TrimSpace(p.peek(0)); {
		case p.at == len(p.lines):
			return p.fail(`"*** End Patch" is missing`)
		case l == beginPatch && !open, l == endPatch && open:
			open = !open
			p.at++
		case l == "" || !open && !strings.HasPrefix(l, "***") && !strings.HasPrefix(l, "@@") && !p.atDiffHeader():
			p.at++
		case !open:
			return p.fail(`it comes after "*** End Patch"`)
		default:
			err = p.section()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *parser) section() error {
	e := new(edit)
	p.edits = append(p.edits, e)
	if path, ok := p.marker("*** Delete File:"); ok && path != "" {
		e.from = path
		return nil
	}
	if path, ok := p.marker("*** Add File:"); ok && path != "" {
		e.to, e.hunks = path, []*hunk{{start: -1}}
		first := p.at
		p.body(e.hunks[0], func() bool { return false })
		if lines := e.hunks[0].lines; len(lines) > 0 && lines[len(lines)-1].op == ' ' && lines[len(lines)-1].text == "" {
			e.hunks[0].lines = lines[:len(lines)-1]
		}
		for i, l := range e.hunks[0].lines {
			if e.hunks[0].lines[i].op = '+'; l.op != '+' && !l.bare {
				p.at = first + i
				return p.fail(`each line of a new file must start with "+"`)
			}
		}
		p.marker("*** End of File")
		return nil
	}
	path, ok := p.marker("*** Update File:")
	if !ok || path == "" {
		return p.fail(`want "*** Add File: PATH", "*** Update File: PATH", "*** Delete File: PATH", "*** End Patch", "@@", or a line that starts with a space, "-" or "+"`)
	}
	e.from, e.to = path, path
	if to, ok := p.marker("*** Move to:"); ok {
		e.to = cmp.Or(to, path)
	}
	for {
		h, first := &hunk{start: -1}, p.at
		for strings.HasPrefix(p.peek(0), "@@") {
			written := p.peek(0)[len("@@"):]
			anchor, _ := p.marker("@@")
			if h.start, ok = oldStart(anchor); !ok && strings.Trim(anchor, "@ .") != "" {
				h.anchors = append(h.anchors, indentation(written)+strings.TrimSpace(strings.TrimSuffix(anchor, "@@")))
			}
		}
		p.body(h, func() bool { return false })
		if _, h.atEnd = p.marker("*** End of File"); p.at == first {
			break
		}
		if len(h.lines) > 0 {
			e.hunks = append(e.hunks, h)
		}
	}
	if len(e.hunks) == 0 && e.from == e.to {
		return p.fail(`the update of %s has no lines; start each with a space, "-" or "+"`, path)
	}
	return nil
}

// oldStart reads "-12,3 +12,4 @@". The counts are not used, since models miscount.
func oldStart(header string) (int, bool) {
	var start int
	if _, err := fmt.Sscanf(header, "-%d", &start); err != nil || start < 0 || !strings.Contains(header, " +") {
		return -1, false
	}
	return start, true
}

// body reads a hunk's lines.
func (p *parser) body(h *hunk, ends func() bool) {
lines:
	for ; p.at < len(p.lines) && !ends(); p.at++ {
		switch l := p.peek(0); {
		case l == "":
			h.lines = append(h.lines, hunkLine{op: ' ', bare: true})
		case l[0] == ' ' || l[0] == '-' || l[0] == '+':
			h.lines = append(h.lines, hunkLine{op: l[0], text: l[1:]})
			if p.crlf[p.at] && !p.saved {
				h.lines[len(h.lines)-1].ending = "\r\n"
			}
		case strings.HasPrefix(l, `\ `) && len(h.lines) > 0:
			op := h.lines[len(h.lines)-1].op
			h.oldUnfinished, h.newUnfinished, h.atEnd = h.oldUnfinished || op != '+', h.newUnfinished || op != '-', true
		default:
			break lines
		}
	}
	for len(h.lines) > 0 && h.lines[len(h.lines)-1].bare {
		h.lines = h.lines[:len(h.lines)-1]
	}
}

func (p *parser) atNames() bool {
	return strings.HasPrefix(p.peek(0), "--- ") && strings.HasPrefix(p.peek(1), "+++ ") && strings.HasPrefix(p.peek(2), "@@")
}

func (p *parser) atDiffHeader() bool {
	return strings.HasPrefix(p.peek(0), "diff --git ") || p.atNames()
}

// atSignature finds the end of what git format-patch writes: "-- " and git's version.
func (p *parser) atSignature() bool {
	return p.peek(0) == "-- " && p.peek(1) != "" && p.peek(1)[0] >= '0' && p.peek(1)[0] <= '9'
}

func (p *parser) unified() error {
	for p.at < len(p.lines) {
		switch l := p.peek(0); {
		case p.atDiffHeader():
			if err := p.diff(); err != nil {
				return err
			}
		case p.atSignature():
			p.at += 2
		case l == "" || slices.ContainsFunc([]string{"```", "diff ", "Index: ", "====", "Only in ", "EOF"}, func(s string) bool { return strings.HasPrefix(l, s) }):
			p.at++
		default:
			return p.fail(`each line of a hunk must start with a space, "-" or "+"`)
		}
	}
	return nil
}

func (p *parser) diff() error {
	e := new(edit)
	p.edits = append(p.edits, e)
	names, git := p.marker("diff --git ")
	renamed := false
	if git {
		// Where no later line gives the names, they are the same, so each is half of this one.
		e.from, e.to = withoutPrefixes(fileName(names[:len(names)/2]), fileName(names[min(len(names)/2+1, len(names)):]))
	}
	for git && p.at < len(p.lines) && !p.atDiffHeader() && !p.atSignature() && p.peek(0) != "" && !strings.HasPrefix(p.peek(0), "```") {
		words := strings.Fields(p.peek(0))
		is := func(prefix string) bool { return strings.HasPrefix(p.peek(0), prefix) }
		switch {
		case is("rename from "):
			e.from, renamed = fileName(p.peek(0)[len("rename from "):]), true
		case is("rename to "):
			e.to = fileName(p.peek(0)[len("rename to "):])
		case is("new mode 100"), is("new file mode 100"):
			if e.executable = new(words[len(words)-1] == "100755"); words[1] == "file" {
				e.from = ""
			}
		case is("deleted file mode "):
			e.to = ""
		case is("old mode "), is("similarity "), is("dissimilarity "), is("index ") && !strings.HasSuffix(p.peek(0), " 120000"):
		default:
			return p.fail("only changes to the text, name and mode of plain files can be applied; use exec_command for binary files, copies and links")
		}
		p.at++
	}
	hasHunks := p.atNames()
	if from, to := withoutPrefixes(fileName(strings.TrimPrefix(p.peek(0), "--- ")), fileName(strings.TrimPrefix(p.peek(1), "+++ "))); hasHunks && !renamed {
		if atEpoch(p.peek(0)) && strings.HasPrefix(p.peek(2), "@@ -0,0 ") {
			from = ""
		} else if atEpoch(p.peek(1)) && strings.HasSuffix(p.peek(2), " +0,0 @@") {
			to = ""
		}
		e.from, e.to, e.either = from, to, from != "" && to != "" && from != to
	}
	if e.from == "" && e.to == "" {
		return p.fail("it names no file")
	}
	if !hasHunks {
		return nil
	}
	for p.at += 2; strings.HasPrefix(p.peek(0), "@@"); {
		header, _ := p.marker("@@")
		h := new(hunk)
		h.start, _ = oldStart(header)
		if p.body(h, func() bool { return p.atNames() || p.atSignature() }); len(h.lines) == 0 {
			return p.fail(`a hunk has no lines; start each with a space, "-" or "+"`)
		}
		e.hunks = append(e.hunks, h)
	}
	return nil
}

// fileName reads a name as diff writes it. It is empty for /dev/null.
func fileName(s string) string {
	s, _, _ = strings.Cut(s, "\t")
	s = strings.TrimSpace(s)
	if unquoted, err := strconv.Unquote(s); err == nil && s[0] == '"' {
		s = unquoted
	}
	if s == "/dev/null" {
		return ""
	}
	return s
}

// atEpoch reports whether a name has the time by which diff -N marks a missing file.
func atEpoch(name string) bool {
	_, stamp, _ := strings.Cut(name, "\t")
	at, err := time.Parse("2006-01-02 15:04:05 -0700", stamp)
	return err == nil && at.Unix() == 0
}

func withoutPrefixes(from, to string) (string, string) {
	if (from == "" || strings.HasPrefix(from, "a/")) && (to == "" || strings.HasPrefix(to, "b/")) {
		return strings.TrimPrefix(from, "a/"), strings.TrimPrefix(to, "b/")
	}
	return from, to
}
