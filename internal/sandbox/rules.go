package sandbox

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/sandbox/helper"
)

// Access is what may be done with a path. The zero value allows nothing.
type Access int

// The levels of access, strictest first.
const (
	Hidden Access = iota
	// Outside is a path that nothing opens.
	Outside
	ReadOnly
	Writable
)

// An effect is what a rule does to the access that its path would have had.
type effect int

const (
	hide effect = iota
	// protect takes away writing, and gives nothing.
	protect
	// toolchain makes readable what is not hidden, and show what is, too.
	toolchain
	show
	open
)

func (e effect) on(a Access) Access {
	switch {
	case e == hide:
		return Hidden
	case e == protect:
		return min(a, ReadOnly)
	case e == open:
		return Writable
	case e == toolchain && a == Hidden:
		return Hidden
	}
	return max(a, ReadOnly)
}

type rule struct {
	// path is resolved, and via lists the symbolic links that led to it.
	path   string
	via    []string
	effect effect
}

func newRule(e effect, path string) rule {
	path, via := trail(path)
	return rule{path, via, e}
}

// rules apply from the shortest path to the longest, and at one path in the order given.
type rules []rule

func (rs rules) sorted() rules {
	slices.SortStableFunc(rs, func(a, b rule) int { return cmp.Compare(len(a.path), len(b.path)) })
	return rs
}

// at needs sorted rules.
func (rs rules) at(path string) Access {
	access := Outside
	for _, r := range rs {
		if Within(r.path, path) {
			access = r.effect.on(access)
		}
	}
	return access
}

// above is the access to the folder that holds the path.
func (rs rules) above(path string) Access {
	if path == "/" {
		return Outside
	}
	return rs.at(filepath.Dir(path))
}

// resolveAll makes rules, and lists the links that a new root needs for the paths to work as written.
func resolveAll(e effect, paths []string) (rs rules, links []helper.Link) {
	for _, path := range paths {
		r := newRule(e, path)
		if e == toolchain && !exists(r.path) {
			continue
		}
		rs = append(rs, r)
		for _, link := range r.via {
			if target, err := os.Readlink(link); err == nil && e >= toolchain {
				links = append(links, helper.Link{Path: link, Target: target})
			}
		}
	}
	return rs, links
}

// fixedRules are resolved once, before any command could lay a link in their way.
type fixedRules struct {
	toolchains, credentials, settings, own rules
	links                                  []helper.Link
}

func (s *Sandbox) findFixedRules() *fixedRules {
	f := new(fixedRules)
	add := func(to *rules, e effect, paths []string) {
		paths = slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return path == "" })
		for i, path := range paths {
			paths[i] = s.absolute(s.o.Workspace, path)
		}
		rs, links := resolveAll(e, paths)
		*to, f.links = append(*to, rs...), append(f.links, links...)
	}
	add(&f.toolchains, toolchain, slices.Concat(systemPaths, s.toolchains()))
	add(&f.credentials, hide, credentialPaths)
	add(&f.settings, show, s.o.Read)
	add(&f.settings, open, s.o.Write)
	add(&f.own, protect, s.o.ReadOnly)
	add(&f.own, hide, s.o.Hidden)
	// Most toolchains lie in another, and each rule costs every command a little.
	var outermost rules
	for _, r := range f.toolchains.sorted() {
		if outermost.at(r.path) == Outside {
			outermost = append(outermost, r)
		}
	}
	f.toolchains = outermost
	slices.SortFunc(f.links, func(a, b helper.Link) int { return strings.Compare(a.Path, b.Path) })
	f.links = slices.Compact(f.links)
	return f
}

// hidePatterns gives the operator's patterns as absolute ones.
func (s *Sandbox) hidePatterns() (patterns []string) {
	literal := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)
	for _, pattern := range s.o.Hide {
		fixed := pattern
		if i := strings.IndexAny(pattern, "*?["); i >= 0 {
			fixed = pattern[:strings.LastIndexByte(pattern[:i], '/')+1]
		}
		patterns = append(patterns, filepath.Join(literal.Replace(Resolve(s.absolute(s.o.Workspace, fixed))), pattern[len(fixed):]))
	}
	return patterns
}

// rulesFor gives the rules of a command under root. found are those that depend on what is in root now.
func (s *Sandbox) rulesFor(root string, found rules, extra Permissions) rules {
	f := s.fixed()
	rs := slices.Concat(f.toolchains, rules{{path: root, effect: open}, {path: s.home, effect: open}}, f.credentials, found, f.settings)
	for _, pattern := range s.hidePatterns() {
		matches, _ := filepath.Glob(pattern) // Validate has checked it.
		for _, path := range matches {
			rs = append(rs, newRule(hide, path))
		}
	}
	for _, path := range extra.Read {
		rs = append(rs, rule{path: path, effect: show})
	}
	for _, path := range extra.Write {
		rs = append(rs, rule{path: path, effect: open})
	}
	return append(rs, f.own...).sorted()
}

// A View is the rules for one root, as they stood when it was made.
type View struct {
	s        *Sandbox
	root     string
	rules    rules
	patterns []string
}

// View returns the rules that the file tools keep to under a root, whatever the tier.
func (s *Sandbox) View(root string) *View {
	return &View{s, root, s.rulesFor(root, s.survey(root).rules, Permissions{}), s.hidePatterns()}
}

// Access judges a resolved path in the root, which need not exist.
func (v *View) Access(path string) Access {
	if !Within(v.root, path) {
		return Outside
	}
	access := v.rules.at(path)
	for _, pattern := range v.patterns {
		for dir := path; dir != v.root; dir = filepath.Dir(dir) {
			if ok, _ := filepath.Match(pattern, dir); ok {
				return Hidden
			}
		}
	}
	// The survey goes only so deep, and finds only what exists.
	switch {
	case slices.ContainsFunc(v.s.fixed().settings, func(r rule) bool { return r.path == path }):
	case isEnvName(filepath.Base(path)) && !isFolder(path) && v.s.untracked(path):
		return Hidden
	case runsGit(path[len(v.root):]) && !v.openedInGit(path):
		return min(access, ReadOnly)
	}
	return access
}

// openedInGit reports whether the operator opened the very part of a git folder that holds path.
func (v *View) openedInGit(path string) bool {
	return slices.ContainsFunc(v.s.fixed().settings, func(r rule) bool { return Within(r.path, path) && runsGit(r.path) && filepath.Base(r.path) != ".git" })
}

func isFolder(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

// Unguarded names a file of the sidecar's, or a credential, that a command under root could get at
// because the tier cannot protect it there. It is empty if there is none.
func (s *Sandbox) Unguarded(root string, extra Permissions) string {
	if s.Status().Tier != Landlock {
		return ""
	}
	f := s.fixed()
	rs := s.rulesFor(root, nil, extra)
	for _, r := range slices.Concat(f.own, f.credentials) {
		for _, path := range append([]string{r.path}, r.via...) {
			inWritable := slices.ContainsFunc(rs, func(w rule) bool { return w.effect == open && Within(w.path, path) })
			if inWritable && rs.at(r.path) != Writable && exists(r.path) {
				return path
			}
		}
	}
	return ""
}
