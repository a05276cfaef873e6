package files

import (
	"context"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// A replacement is an edit by old_string and new_string.
type replacement struct {
	old, new string
	all      bool
}

// replace matches any line ending, and gives new lines the file's own.
func (d *document) replace(ctx context.Context, path string, r replacement, redact func(string) string) error {
	old := strings.ReplaceAll(r.old, "\r\n", "\n")
	replaced := strings.ReplaceAll(strings.ReplaceAll(r.new, "\r\n", "\n"), "\n", d.newline)
	if old == "" {
		return tool.Invalid("old_string is empty, so nothing was changed. Give the text to replace, or use write_file for a whole file")
	}
	saved := d.text()
	flat := strings.ReplaceAll(saved, "\r\n", "\n")
	first := strings.Index(flat, old)
	if first < 0 {
		h := new(hunk)
		for l := range strings.Lines(old) {
			h.lines = append(h.lines, hunkLine{op: '-', text: strings.TrimSuffix(l, "\n")})
		}
		return tool.Answerf(tool.InvalidParameters, tool.CodePatchMismatch, "old_string is not in %s, so nothing was changed. It must match exactly, spaces included. %s",
			path, newPlacer(ctx, d.lines, redact).mostAlike(h))
	}
	if next := strings.Index(flat[first+1:], old); next >= 0 && !r.all {
		lineOf := func(at int) int { return strings.Count(flat[:at], "\n") + 1 }
		return tool.Answerf(tool.InvalidParameters, tool.CodePatchAmbiguous, "old_string stands in %s at line %d and at line %d, so nothing was changed. "+
			"Add text around it, or set replace_all.", path, lineOf(first), lineOf(first+1+next))
	}
	if len(saved)+strings.Count(flat, old)*(len(replaced)-len(old)) > maxPatchedBytes {
		return tool.Invalid("%q would grow past the limit of %d MiB, so nothing was changed", path, maxPatchedBytes>>20)
	}
	var kept []string
	for piece := range strings.SplitSeq(flat, old) {
		end := savedLength(saved, len(piece))
		kept = append(kept, saved[:end])
		saved = saved[end+savedLength(saved[end:], len(old)):]
	}
	d.split(strings.Join(kept, replaced))
	return nil
}

// savedLength gives how many bytes at the start of saved make n, when CRLF counts as one.
func savedLength(saved string, n int) (length int) {
	for ; n > 0 && length < len(saved); n-- {
		if strings.HasPrefix(saved[length:], "\r\n") {
			length++
		}
		length++
	}
	return length
}
