package files

import (
	"io"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
)

// maxIgnoreBytes is how much of one ignore file is read.
const maxIgnoreBytes = 64 << 10

// alwaysIgnored holds what is ignored unless a .gitignore says otherwise.
const alwaysIgnored = "node_modules\n__pycache__\n.venv"

// An ignoreRule is a line of a .gitignore.
type ignoreRule struct {
	// dir is the folder that the rule holds in.
	dir     string
	pattern []string
	negated bool
}

// ignoreRules gives the rules that hold in a folder by those above it.
func (t tree) ignoreRules(dir string) []ignoreRule {
	if dir == t.root || !sandbox.Within(t.root, dir) {
		return append(parseIgnore(dir, alwaysIgnored), t.readIgnore(dir, ".git/info/exclude")...)
	}
	parent := filepath.Dir(dir)
	return append(t.ignoreRules(parent), t.readIgnore(parent, ".gitignore")...)
}

// readIgnore gives no rules for a file that is missing, hidden or a link.
func (t tree) readIgnore(dir, name string) []ignoreRule {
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

func parseIgnore(dir, content string) (rules []ignoreRule) {
	for l := range strings.Lines(content) {
		l = strings.TrimRight(l, " \r\n")
		if l == "" || l[0] == '#' {
			continue
		}
		l, negated := strings.CutPrefix(l, "!")
		l = strings.ReplaceAll(strings.TrimSuffix(l, "/"), "[!", "[^")
		if !strings.Contains(l, "/") {
			l = "**/" + l
		}
		if strings.HasSuffix(l, "/**") {
			l += "/*" // What is inside, and not the folder itself.
		}
		rules = append(rules, ignoreRule{dir, strings.Split(strings.TrimPrefix(l, "/"), "/"), negated})
	}
	return rules
}

// ignores reports whether the last rule that matches a folder ignores it.
func ignores(rules []ignoreRule, folder string) bool {
	for _, r := range slices.Backward(rules) {
		if matchNames(r.pattern, strings.Split(strings.TrimPrefix(folder[len(r.dir):], "/"), "/")) {
			return !r.negated
		}
	}
	return false
}

// matchNames matches a path name by name. "**" stands for any number of them.
func matchNames(pattern, names []string) bool {
	// reached[n] says that the pattern so far can match the first n names.
	reached := make([]bool, len(names)+1)
	reached[0] = true
	for _, part := range pattern {
		next := make([]bool, len(reached))
		for n := range reached {
			switch {
			case part == "**":
				next[n] = reached[n] || n > 0 && next[n-1]
			case n > 0 && reached[n-1]:
				next[n], _ = path.Match(part, names[n-1]) // A malformed pattern matches nothing, as in git.
			}
		}
		reached = next
	}
	return reached[len(names)]
}
