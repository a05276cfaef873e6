package policy_test

import (
	"strings"
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/document"
	"github.com/toolsidecar/toolsidecar/internal/policy"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func decide(t *testing.T, config string, in policy.Input) policy.Decision {
	t.Helper()
	var p policy.Policy
	if _, err := document.Decode("policy.yaml", []byte(config), &p); err != nil {
		t.Fatal(err)
	}
	in.Session, in.Default = &tool.Session{}, tool.Allow
	return p.Decide(in)
}

func wantLines(t *testing.T, config string, want map[tool.Verdict][]string) {
	t.Helper()
	for verdict, lines := range want {
		for _, line := range lines {
			if got := decide(t, config, policy.Input{Tool: "sh", Shell: &tool.Shell{Line: line}}).Verdict; got != verdict {
				t.Errorf("%.80q: %v, want %v", line, got, verdict)
			}
		}
	}
}

const denyPush = `rules: [{tools: [sh], when: 'commands.exists(c, c[0] == "git" && "push" in c)', decision: deny}]`

func TestDenyRuleSeesThroughTheLine(t *testing.T) {
	wantLines(t, denyPush, map[tool.Verdict][]string{
		tool.Deny: {
			"git push", "true && git push", "yes | git push", "echo $(git push)", "echo `git push`", "(cd a; git push) &",
			"diff <(git push) x", `sh -c 'git push'`, `bash -euo pipefail -c "sh -c 'git push'"`, "bash -lc 'git push'",
			"env -i A=1 git push", "timeout -s KILL 5 git push", "nice -n5 nohup git push", "sudo -u me git push", "A=1 git push",
			"/usr/bin/git push", `g\it "pu"'sh'`, `git $'pu\x73h'`, "f() { git push; }; f", "git push $REMOTE", "eval git push",
			"xargs -n 1 git push", `find . -exec git push \;`, "time git push", "git push\n)", "cat <<E\n$(git push)\nE",
		},
		tool.Ask: {
			"git $X", "$GIT push", "git {push,}", "gi? push", "echo git push | sh", "sh run.sh", ". ./run.sh", "eval ls",
			"env -S 'git push'", "echo push | xargs git", "echo 'unclosed", "", "echo " + strings.Repeat("a ", 200<<10),
		},
		tool.Allow: {"git status", "echo git push", "echo 'git push; $(x)'", "ls *.go # git push", "[ -f a ] && timeout 5 go test ./...", "command -v git"},
	})
}

func TestAllowRuleMustCoverEveryCommand(t *testing.T) {
	wantLines(t, `{default: deny, rules: [{when: 'commands.all(c, c[0] in ["ls", "wc"])', decision: allow}]}`, map[tool.Verdict][]string{
		tool.Allow: {"ls | wc -l", "timeout 5 ls", "sh -c 'ls'"},
		tool.Deny:  {"ls; rm x", "ls $(ls)", "sudo ls", "./ls", "./timeout 5 ls", "> file", "ls | sh"},
	})
	other := decide(t, `{default: deny, rules: [{when: 'commands.all(c, c[0] == "ls")', decision: allow}]}`, policy.Input{Tool: "other"})
	if other.Verdict != tool.Deny {
		t.Errorf("a rule on commands allowed a tool that has none")
	}
}

func TestUnreadableInputAsksOnlyWhereRulesGuardCommands(t *testing.T) {
	input := policy.Input{Tool: "write_stdin", Shell: &tool.Shell{Line: "ls", Opaque: true}}
	if got := decide(t, denyPush, input).Verdict; got != tool.Ask {
		t.Errorf("with a rule on commands: %v", got)
	}
	if got := decide(t, `rules: [{tools: [x], decision: deny}]`, input).Verdict; got != tool.Allow {
		t.Errorf("without one: %v", got)
	}
}

func TestCostlyConditionCountsAsMatched(t *testing.T) {
	items := make([]any, 2000)
	d := decide(t, `rules: [{when: 'args.a.exists(x, args.a.exists(y, y == 1))', decision: deny}]`,
		policy.Input{Args: func() map[string]any { return map[string]any{"a": items} }})
	if d.Verdict != tool.Deny || len(d.Faults) != 1 || !strings.Contains(d.Faults[0].Error(), "cost limit") {
		t.Errorf("got %+v", d)
	}
}
