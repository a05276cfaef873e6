package shell_test

import (
	"strings"
	"testing"

	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// cloned starts a sidecar in a clone, whose origin has the branches main and topic and lies in up/.
func cloned(t *testing.T) *st.Sidecar {
	st.Program(t, "git")
	s := start(t, "")
	outside(t, s.Workspace, `git init -q -b main up; git -C up commit -q --allow-empty -m first; git -C up branch topic
git init -q -b main; git remote add origin "$PWD/up"; git fetch -q; git checkout -q main; echo /up >.git/info/exclude`)
	return s
}

func TestGitCommandsThatChangeTheConfigWork(t *testing.T) {
	t.Parallel()
	s := cloned(t)
	outside(t, s.Workspace, "git config branch.main.mergeOptions --no-ff")
	succeed(t, s, "git checkout -q --track origin/topic && git branch -m topic renamed && git status -sb | grep -q renamed...origin/topic")
	succeed(t, s, "git branch -m main trunk && git checkout -qb new && git push -qu origin new && git config user.name 'B C'")
	succeed(t, s, "git -c protocol.file.allow=always submodule -q add ./ lib && git commit -qm lib && git branch -qD renamed")
	st.Equal(t, "the user's config", outside(t, s.Workspace, `git config --local --get-regexp '^(branch|user|submodule.*active)' | sort; git submodule status | cut -c1; git status -s`),
		`branch.new.merge refs/heads/new
branch.new.remote origin
branch.trunk.merge refs/heads/main
branch.trunk.mergeoptions --no-ff
branch.trunk.remote origin
submodule.lib.active true
user.name B C
 
`)
	outside(t, s.Workspace, "git config user.name Later")
	st.Equal(t, "the user's change", succeed(t, s, "git config user.name && cp -r up copy"), "Later\n")
	st.Equal(t, "a copied repository", succeed(t, s, "git -C copy config core.bare"), "false\n")
	outside(t, s.Workspace, "test -f copy/.git/config")
}

func TestGitCommandsThatCannotWorkChangeNothing(t *testing.T) {
	t.Parallel()
	s := cloned(t)
	succeed(t, s, "git -c protocol.file.allow=always submodule -q add ./ lib && touch f && git add f && git commit -qm lib && git worktree add -q trees/one")
	succeed(t, s, "git worktree add -q brief && git worktree remove brief && git worktree prune")
	const state = "find . -type f | sort | xargs cksum"
	before := outside(t, s.Workspace, state)
	for _, cmd := range []string{
		"git worktree remove trees/one", "git -C trees worktree remove --force one", "git worktree move trees/one two", "git submodule deinit lib", "git rm lib",
		"git remote rename origin other", "git remote add other ./up", "git config core.fsmonitor x", "git -C lib config alias.x '!y'",
	} {
		st.Want(t, s.Execute("exec_command", line(cmd)), tool.OK, "Nothing was changed", "require_escalated", "Exit code 1")
	}
	st.Equal(t, "the files", outside(t, s.Workspace, state), before)
}

func TestNothingThatRunsCodeEntersGitsConfig(t *testing.T) {
	t.Parallel()
	s := cloned(t)
	before := content(s.Workspace + "/.git/config")
	git := st.Program(t, "git")
	for _, setting := range []string{"core.fsmonitor x", "include.path x", "submodule.a.update '!x'", "submodule.a.url ext::x", "branch.main.remote ./up", "remote.origin.url x"} {
		st.Want(t, s.Execute("exec_command", line(git+" config "+setting)), tool.OK, "undid the change to "+strings.Fields(setting)[0])
	}
	st.Want(t, s.Execute("exec_command", line("chmod u+w .git/config; echo '[' >>.git/config")), tool.OK, "were dropped")
	st.Equal(t, "the config", content(s.Workspace+"/.git/config"), before)
	st.Equal(t, "the next command's", succeed(t, s, "cat .git/config"), before)

	running := read(t, s.Execute("exec_command", line("until [ -e go ]; do sleep 0.02; done; echo '[alias]x=y' >>.git/config", atOnce)))
	succeed(t, s, "git branch -qt topic origin/topic")
	write(t, s.Workspace+"/go", "")
	st.Want(t, s.Execute("write_stdin", input(running.SessionID, "")), tool.OK, "Exit code 1")
	st.Equal(t, "an alias got in beside another command's change", strings.Contains(content(s.Workspace+"/.git/config"), "alias"), false)
}
