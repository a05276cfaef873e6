package sandbox

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox/helper"
	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox/rules"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
)

// Access is what may be done with a path. The zero value allows nothing.
type Access = rules.Access

// The levels of access, strictest first.
const (
	Hidden   = rules.Hidden
	Outside  = rules.Outside
	ReadOnly = rules.ReadOnly
	Writable = rules.Writable
)

func newRule(e rules.Effect, path string) rules.Rule {
	path, via := trail(path)
	return rules.Rule{Path: path, Via: via, Effect: e}
}

// rulesAt makes rules, and lists the links that a new root needs for the paths to work as written.
func rulesAt(e rules.Effect, paths []string) (rs rules.List, links []helper.Link) {
	for _, path := range paths {
		r := newRule(e, path)
		if e == rules.Toolchain && !exists(r.Path) {
			continue
		}
		rs = append(rs, r)
		for _, link := range r.Via {
			if target, err := os.Readlink(link); err == nil && e >= rules.Toolchain {
				links = append(links, helper.Link{Path: link, Target: target})
			}
		}
	}
	return rs, links
}

// fixedRules are resolved once, before any command could lay a link in their way. Those that close a
// path are also resolved for each command: see closedNow.
type fixedRules struct {
	toolchains, credentials, settings, own rules.List
	links                                  []helper.Link
}

func (s *Sandbox) findFixedRules() *fixedRules {
	f := new(fixedRules)
	add := func(to *rules.List, e rules.Effect, paths []string) {
		paths = slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return path == "" })
		for i, path := range paths {
			paths[i] = s.absolute(s.o.Workspace, path)
		}
		rs, links := rulesAt(e, paths)
		*to, f.links = append(*to, rs...), append(f.links, links...)
	}
	add(&f.toolchains, rules.Toolchain, slices.Concat(systemPaths, s.toolchains()))
	add(&f.credentials, rules.Hide, credentialPaths)
	add(&f.settings, rules.Show, s.o.Read)
	add(&f.settings, rules.Open, s.o.Write)
	add(&f.own, rules.Protect, []string{s.o.Config})
	add(&f.own, rules.Hide, s.o.Hidden)
	// Most toolchains lie in another, and each rule costs every command a little.
	var outermost rules.List
	for _, r := range f.toolchains.Sorted() {
		if outermost.At(r.Path) == Outside {
			outermost = append(outermost, r)
		}
	}
	f.toolchains = outermost
	slices.SortFunc(f.links, func(a, b helper.Link) int { return strings.Compare(a.Path, b.Path) })
	f.links = slices.Compact(f.links)
	return f
}

// closedNow adds where the closed paths lead just now, since a secret may be rotated by swapping a link.
func (s *Sandbox) closedNow(root string, atStart rules.List, hide, protect []string) rules.List {
	rs := slices.Clone(atStart)
	for i, path := range slices.Concat(hide, protect) {
		if path == "" {
			continue
		}
		r := newRule(rules.Hide, s.absolute(s.o.Workspace, path))
		if i >= len(hide) {
			r.Effect = rules.Protect
		}
		if !slices.ContainsFunc(rs, func(old rules.Rule) bool { return reflect.DeepEqual(old, r) }) {
			rs = append(rs, r)
		}
		if volume := r.Volume(); volume != "" && !Within(volume, root) {
			rs = append(rs, rules.Rule{Path: volume, Effect: r.Effect})
		}
	}
	return rs
}

func (s *Sandbox) ownNow(root string) rules.List {
	hidden := s.o.Hidden
	if s.o.HiddenLater != nil {
		hidden = slices.Concat(hidden, s.o.HiddenLater())
	}
	if s.configHoldsSecret() {
		hidden = append(slices.Clip(hidden), s.o.Config)
	}
	return s.closedNow(root, s.fixed().own, hidden, []string{s.o.Config})
}

// configHoldsSecret reports whether the config is a credential file. One that git tracks is not, like any other.
func (s *Sandbox) configHoldsSecret() bool {
	if s.o.Config == "" {
		return false
	}
	content := string(readSmall(s.o.Config, maxGitFile))
	return (secret.InConfig(content) || s.o.Redact(content) != content) && s.untracked(RealPath(s.o.Config))
}

func (s *Sandbox) credentialsNow(root string) rules.List {
	return s.closedNow(root, s.fixed().credentials, credentialPaths, nil)
}

// hidePatterns gives the operator's patterns as absolute ones.
func (s *Sandbox) hidePatterns() (patterns []string) {
	literal := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)
	for _, pattern := range s.o.Hide {
		fixed := pattern
		if i := strings.IndexAny(pattern, "*?["); i >= 0 {
			fixed = pattern[:strings.LastIndexByte(pattern[:i], '/')+1]
		}
		patterns = append(patterns, filepath.Join(literal.Replace(RealPath(s.absolute(s.o.Workspace, fixed))), pattern[len(fixed):]))
	}
	return patterns
}

// rulesFor gives the rules of a command under root. found are those that depend on what is in root now.
func (s *Sandbox) rulesFor(root string, found rules.List, extra Permissions) rules.List {
	f := s.fixed()
	home := rules.Rule{Path: s.home, Effect: rules.Open}
	if extra.ReadOnlyHome {
		home.Effect = rules.Show
	}
	rs := slices.Concat(f.toolchains, rules.List{{Path: root, Effect: rules.Open}, home}, s.credentialsNow(root), found, f.settings)
	for _, pattern := range s.hidePatterns() {
		matches, unread := glob(pattern)
		for _, path := range slices.Concat(matches, unread) {
			rs = append(rs, newRule(rules.Hide, path))
		}
	}
	for _, path := range extra.Read {
		rs = append(rs, rules.Rule{Path: path, Effect: rules.Show})
	}
	for _, path := range extra.Write {
		rs = append(rs, rules.Rule{Path: path, Effect: rules.Open})
	}
	rs = append(rs, s.ownNow(root)...).Sorted()
	return rs.Sealed(reachable)
}

// A View is the rules for one root, as they stood when it was made.
type View struct {
	s        *Sandbox
	root     string
	rules    rules.List
	patterns []string
	temp     *Temp
}

// View returns the rules that the file tools keep to under a root, whatever the tier.
func (s *Sandbox) View(root string) *View {
	found, _ := s.survey(root, maxViewed) // What it could not read is hidden, and Access knows the rest by name.
	return &View{s: s, root: root, rules: s.rulesFor(root, found.rules, Permissions{}), patterns: s.hidePatterns()}
}

// Access judges a resolved path in the root, which need not exist.
func (v *View) Access(path string) Access {
	if v.temp.Contains(path) {
		return Writable
	}
	if !Within(v.root, path) {
		return Outside
	}
	access := v.rules.At(path)
	for _, pattern := range v.patterns {
		for dir := path; dir != v.root; dir = filepath.Dir(dir) {
			if ok, _ := filepath.Match(pattern, dir); ok {
				return Hidden
			}
		}
	}
	// The survey goes only so deep, and finds only what exists.
	switch {
	case slices.ContainsFunc(v.s.fixed().settings, func(r rules.Rule) bool { return r.Path == path }):
	case rules.IsCredential(path) && !isFolder(path) && v.s.untracked(path), rules.MayBeKey(path) && v.s.staysHidden(path):
		return Hidden
	case v.s.runsOutside(v.root, path) && !v.opened(path):
		return min(access, ReadOnly)
	}
	return access
}

// runsOutside reports whether a path's name says that it decides what runs outside the sandbox.
func (s *Sandbox) runsOutside(root, path string) bool {
	return rules.RunsGit(path[len(root):]) || root == s.o.Workspace && rules.RunsOnOpen(path[len(root):])
}

// opened reports whether the operator opened the very folder of hooks, or the like, in which path lies.
func (v *View) opened(path string) bool {
	return slices.ContainsFunc(v.s.fixed().settings, func(r rules.Rule) bool {
		return Within(r.Path, path) && Within(v.root, r.Path) && v.s.runsOutside(v.root, r.Path) && filepath.Base(r.Path) != ".git"
	})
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
	found, _ := s.survey(root, maxSurveyed) // The command does not start if this fails again.
	rs := s.rulesFor(root, found.rules, extra)
	closed := slices.Concat(s.ownNow(root), s.credentialsNow(root))
	if root == s.o.Workspace {
		// What is only read-only there is put back after the command. What it has read cannot be.
		closed = slices.DeleteFunc(slices.Concat(closed, rs), func(r rules.Rule) bool {
			return r.Effect > rules.Protect || r.Effect == rules.Protect && (Within(root, r.Path) || r.Path != RealPath(s.o.Config))
		})
	}
	for _, r := range closed {
		for _, path := range append([]string{r.Path}, r.Via...) {
			inWritable := slices.ContainsFunc(rs, func(w rules.Rule) bool { return w.Effect == rules.Open && Within(w.Path, path) })
			access := rs.At(r.Path)
			if inWritable && (access == Hidden || access < Writable && r.Effect == rules.Protect) && mayExist(r.Path) {
				return path
			}
		}
	}
	return ""
}
