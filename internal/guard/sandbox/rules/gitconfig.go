package rules

import (
	"regexp"
	"slices"
	"strings"
)

// A Setting is one line of a git config, with its key as `git config --list` prints it.
type Setting struct{ Key, Value string }

// plainKeys may have any value. A * stands for the name of a branch or submodule.
var plainKeys = []string{
	"user.name", "user.email", "pull.rebase", "pull.ff", "push.autosetupremote", "submodule.active",
	"branch.*.merge", "branch.*.rebase", "branch.*.description", "submodule.*.active", "submodule.*.branch",
}

// GitKeys lists the keys that a command can set, some of them only to certain values.
func GitKeys() []string {
	return append(slices.Clone(plainKeys), "branch.*.remote", "branch.*.pushremote", "submodule.*.url")
}

// pattern is the key with a * for the name in its middle.
func (s Setting) pattern() string {
	first, last := strings.IndexByte(s.Key, '.'), strings.LastIndexByte(s.Key, '.')
	if first == last {
		return s.Key
	}
	return s.Key[:first] + ".*" + s.Key[last:]
}

// plainURL leaves out the addresses that name a helper program, and those that ssh could take for an option.
var plainURL = regexp.MustCompile(`^((https?|ssh|git|file)://[\w/\[][^\pC]*|(\w[\w.-]*@)?\w[\w.-]*:[\w~][^\pC]*|[\w./][^:\pC]*)$`)

// harmless reports whether a new setting can neither run a program nor send a push to a new place.
func (s Setting) harmless(config []Setting) bool {
	has := func(test func(Setting) bool) bool { return slices.ContainsFunc(config, test) }
	pattern := s.pattern()
	if strings.HasPrefix(pattern, "branch.*.") && has(func(old Setting) bool { return old.pattern() == pattern && old.Value == s.Value }) {
		return true // A branch that is renamed or copied takes all of its settings along.
	}
	switch pattern {
	case "branch.*.remote", "branch.*.pushremote":
		return s.Value == "." || has(func(old Setting) bool { return old.Key == "remote."+s.Value+".url" })
	case "submodule.*.url":
		return plainURL.MatchString(s.Value)
	}
	return slices.Contains(plainKeys, pattern)
}

// A Change gives a key these values in place of all that it had.
type Change struct {
	Key    string
	Values []string
}

// GitChanges compares a config with a command's draft of it. It gives the changes that may enter the
// real config, and the keys of those that may not.
func GitChanges(config, draft []Setting) (allowed []Change, refused []string) {
	before, after := byKey(config), byKey(draft)
	done := map[string]bool{}
	for _, s := range slices.Concat(config, draft) {
		if done[s.Key] || slices.Equal(before[s.Key], after[s.Key]) {
			continue
		}
		done[s.Key] = true
		ok := strings.HasPrefix(s.pattern(), "branch.*.") || slices.Contains(GitKeys(), s.pattern())
		for _, value := range after[s.Key] {
			ok = ok && Setting{s.Key, value}.harmless(config)
		}
		if ok {
			allowed = append(allowed, Change{s.Key, after[s.Key]})
		} else {
			refused = append(refused, s.Key)
		}
	}
	return allowed, refused
}

func byKey(config []Setting) map[string][]string {
	values := map[string][]string{}
	for _, s := range config {
		values[s.Key] = append(values[s.Key], s.Value)
	}
	return values
}

// newKeys are the further keys that git writes to the config of a repository that it makes, and those of ordinary use
// that run nothing.
var newKeys = []string{
	"core.repositoryformatversion", "core.filemode", "core.bare", "core.logallrefupdates", "core.ignorecase", "core.symlinks",
	"core.precomposeunicode", "core.autocrlf", "core.eol", "core.quotepath", "core.sparsecheckout", "core.sparsecheckoutcone", "index.sparse",
	"extensions.objectformat", "extensions.refstorage", "extensions.worktreeconfig", "extensions.partialclone", "extensions.relativeworktrees",
	"remote.*.fetch", "remote.*.tagopt", "remote.*.mirror", "remote.*.promisor", "remote.*.partialclonefilter",
	"commit.gpgsign", "tag.gpgsign", "gc.auto", "init.defaultbranch", "push.default", "receive.denycurrentbranch", "lfs.repositoryformatversion",
}

// HarmlessInNewRepository reports whether the config of a repository that a command has made can run no program.
func HarmlessInNewRepository(config []Setting, submodule bool) bool {
	return !slices.ContainsFunc(config, func(s Setting) bool {
		switch pattern := s.pattern(); pattern {
		case "remote.*.url", "branch.*.remote", "branch.*.pushremote":
			return !plainURL.MatchString(s.Value)
		case "core.worktree":
			return !submodule
		default:
			return !slices.Contains(newKeys, pattern) && !s.harmless(nil)
		}
	})
}
