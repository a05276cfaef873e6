package files

import (
	"io"
	"path/filepath"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/format/gitignore"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
)

// maxIgnoreBytes is how much of one ignore file is read.
const maxIgnoreBytes = 64 << 10

// alwaysIgnored holds what is ignored unless a .gitignore says otherwise.
const alwaysIgnored = "node_modules\n__pycache__\n.venv"

// ignoreRules gives the rules that hold in a folder by those above it.
func (t tree) ignoreRules(dir string) []gitignore.Pattern {
	if dir == t.root || !sandbox.Within(t.root, dir) {
		return append(parseIgnore(dir, alwaysIgnored), t.readIgnore(dir, ".git/info/exclude")...)
	}
	parent := filepath.Dir(dir)
	return append(t.ignoreRules(parent), t.readIgnore(parent, ".gitignore")...)
}

// readIgnore gives no rules for a file that is missing, hidden or a link.
func (t tree) readIgnore(dir, name string) []gitignore.Pattern {
	file := filepath.Join(dir, name)
	t.judged = nil // Nothing of it is shown.
	if t.check(name, file, sandbox.ReadOnly) != nil {
		return nil
	}
	f, _, err := t.openFile(name, file)
	if err != nil {
		return nil
	}
	defer f.Close()
	content, _ := io.ReadAll(io.LimitReader(f, maxIgnoreBytes))
	return parseIgnore(dir, strings.TrimPrefix(string(content), utf8BOM))
}

func parseIgnore(dir, content string) (rules []gitignore.Pattern) {
	for l := range strings.Lines(content) {
		if l = strings.TrimRight(l, "\r\n"); strings.TrimSpace(l) != "" && l[0] != '#' {
			// The library matches with filepath.Match, which writes a negated class with "^".
			rules = append(rules, gitignore.ParsePattern(strings.ReplaceAll(l, "[!", "[^"), strings.Split(dir, "/")))
		}
	}
	return rules
}

func ignores(rules []gitignore.Pattern, path string, isFolder bool) bool {
	return gitignore.NewMatcher(rules).Match(strings.Split(path, "/"), isFolder)
}
