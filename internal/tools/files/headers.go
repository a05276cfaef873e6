package files

import (
	"regexp"
	"slices"
	"strings"
)

const (
	beginPatch = "*** Begin Patch"
	endPatch   = "*** End Patch"
)

var header = regexp.MustCompile(`^\s*\*\*\*\s*(?:(Begin Patch|End Patch|End of File)\s*(?:\*\*\*)?|(Add File|Update File|Delete File|Move to)\s*:\s*(.*?)(?:\s+\*\*\*)?)\s*$`)

// tidyHeader gives a header without padding and closing stars, or "" for any other line.
func tidyHeader(l string) string {
	if !strings.Contains(l, "***") {
		return ""
	}
	switch m := header.FindStringSubmatch(l); {
	case m == nil:
		return ""
	case m[1] != "":
		return "*** " + m[1]
	default:
		return "*** " + m[2] + ": " + m[3]
	}
}

// tidyHeaders mends the headers of a patch that starts at its first line. Inside an update, an indented
// header could be an unchanged line. There it counts as a header only if it is indented like the
// first file's, or is the patch's last word.
func tidyHeaders(lines []string) {
	last := len(lines) - 1
	for last > 0 && tidyHeader(lines[last]) != endPatch {
		last--
	}
	margin := indentation(lines[0])
	if !slices.ContainsFunc(lines[:last+1], func(l string) bool { return l != "" && !strings.HasPrefix(l, margin) }) {
		for i := range last + 1 {
			lines[i] = strings.TrimPrefix(lines[i], margin)
		}
	}
	padding, sawFile, inUpdate := "", false, false
	for i, l := range lines {
		tidy, indent := tidyHeader(l), indentation(l)
		isLastWord := i == last && !slices.ContainsFunc(lines[i+1:], isHunkLine)
		if tidy == "" || inUpdate && indent != "" && indent != padding && !isLastWord {
			continue
		}
		lines[i] = tidy
		if strings.Contains(tidy, " File:") {
			if !sawFile {
				padding, sawFile = indent, true
			}
			inUpdate = strings.HasPrefix(tidy, "*** Update")
		}
	}
}

func isHunkLine(l string) bool {
	return strings.TrimSpace(l) != "" && strings.ContainsAny(l[:1], " +-")
}
