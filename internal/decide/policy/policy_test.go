package policy_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/parse/document"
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

func TestLineIsJudgedAsBashWillRunIt(t *testing.T) {
	wantLines(t, `rules: [{when: 'commands.exists(c, c[0] == "touch")', decision: deny}]`, map[tool.Verdict][]string{
		tool.Deny: {
			"echo a \\\r\ntouch m", "echo a\r#; touch m", "chrt -o 0 touch m", "strace -f -o log /bin/touch m", "uv run touch m",
			"uv --quiet run touch m", "npx --no touch m", "chpst -n 1 touch m",
			"sh -c 'echo a &>/dev/null; touch m'", `sh -c "echo \$'\\'; touch m #'"`,
		},
		tool.Ask: {
			"x='a[$(touch m)]'; ((x))", "printf -v 'a[$(touch m)]' x", "hash -p /bin/touch ls; ls m", "BASH_ENV=f bash -c ls",
			"timeout * m", "echo ls | unshare", "time -- touch m", `$'touc\x{68}' m`, "echo \"$\\\n(touch m)\"",
		},
		tool.Allow: {"echo 'a\r\nb'", "export A=1; ls", "set -euo pipefail; ls", "[[ -f a ]] && ls", "cat <<'E'\na \\\nb\nE", "uv run pytest", "printf '[%s]' a"},
	})
}

func TestAnotherSpellingOfAPathDoesNotPassARule(t *testing.T) {
	wantLines(t, `rules: [{when: 'commands.exists(c, c[0] == "rm" && "prod" in c)', decision: deny}]`, map[tool.Verdict][]string{
		tool.Ask:   {"rm -r ./prod", "rm -r prod/", "rm -r x/../prod", "rm -r ./pro*/"},
		tool.Allow: {"rm -r ./build/", "ls ./prod", "rm ./*.o"},
	})
	wantLines(t, `{default: deny, rules: [{when: 'commands.all(c, c[0] == "rm" && c[1].startsWith("tmp/"))', decision: allow}]}`, map[tool.Verdict][]string{
		tool.Allow: {"rm tmp/a", "rm tmp/", "rm tmp/a/../b"},
		tool.Deny:  {"rm tmp/../prod"},
	})
}

func TestGlobAsksOnlyWhereItCouldChangeTheAnswer(t *testing.T) {
	for _, when := range []string{
		`"prod" in c`, `c.exists(a, a.startsWith("prod"))`, `c.size() > 2 && c[2] == "prod"`, `["rm", "-r", "prod"] == c`,
		`c.join(" ").contains(" prod")`, `c.exists(a, a in {"prod": 1})`, `c.exists(a, a.matches("^prod$"))`,
	} {
		wantLines(t, `rules: [{when: 'commands.exists(c, c[0] == "rm" && `+when+`)', decision: deny}]`, map[tool.Verdict][]string{
			tool.Deny:  {"rm -r prod"},
			tool.Ask:   {"rm -r pro*", "rm -r pro?", "rm -r [p]rod", `nice rm -r "pr"*`, "rm *"},
			tool.Allow: {"ls pro*", "rm -r 'pro*'", `rm -r pro\*`},
		})
	}
	wantLines(t, `{default: deny, rules: [{when: 'commands.all(c, c[0] == "rm" && !("prod" in c))', decision: allow}]}`, map[tool.Verdict][]string{
		tool.Allow: {"rm a", "rm *.o"},
		tool.Deny:  {"rm prod", "rm pro*"},
	})
}

func TestNumbersAreExactAlsoInStrings(t *testing.T) {
	args := map[string]any{
		"amount": "100.000000000000000001", "tenth": "0.10", "fee": "99.9", "zip": "007", "name": "x", "count": json.Number("3"),
		"long": json.Number("100.000000000000000001"), "half": json.Number("0.5"),
	}
	for _, when := range []string{
		`args.amount > 100`, `100.0 < args.amount`, `!(args.amount <= 100)`, `args.amount != 100`, `args.long > 100`, `args.amount > args.fee`,
		`args.tenth == 0.1`, `args.tenth * args.count == 0.3`, `args.tenth + args.fee == 100`, `args.tenth + args.fee + args.fee < 200`,
		`-args.tenth < 0`, `args.fee / 3 > 33.29`, `args.zip % 2 == 1`, `args.zip in [7, 8]`, `args.half * 2 == 1`,
		`string(args.tenth * 3) == "0.3"`, `int(args.fee * 1) == 99`, `double(args.fee) > 99`,
		`args.zip != "7"`, `args.zip + args.zip == "007007"`, `args.zip.startsWith("00")`, `args.name < "y"`, `args.count / 2 == 1`, `args.name != 1`,
	} {
		d := decide(t, `{default: deny, rules: [{when: '`+when+`', decision: allow}]}`, policy.Input{Args: func() map[string]any { return args }})
		if d.Verdict != tool.Allow {
			t.Errorf("%s: %+v", when, d)
		}
	}
	for _, when := range []string{`args.name > 100`, `args.fee / 0 > 1`} {
		d := decide(t, `rules: [{when: '`+when+`', decision: deny}]`, policy.Input{Args: func() map[string]any { return args }})
		if d.Verdict != tool.Deny || len(d.Faults) != 1 {
			t.Errorf("%s: %+v", when, d)
		}
	}
}

func TestRulesAreFoundByEveryShapeOfPattern(t *testing.T) {
	for pattern, want := range map[string]tool.Verdict{
		"drop_table": tool.Deny, "drop*": tool.Deny, "*table": tool.Deny, "d*_table": tool.Deny, "*_*": tool.Deny, "?rop_tabl?": tool.Deny,
		"drop": tool.Allow, "*drop": tool.Allow, "drop_table?": tool.Allow, "": tool.Allow,
	} {
		if got := decide(t, `rules: [{tools: [other, "`+pattern+`"], decision: deny}]`, policy.Input{Tool: "drop_table"}).Verdict; got != want {
			t.Errorf("%q: %v, want %v", pattern, got, want)
		}
	}
}

func TestAllowRuleOnPathsAllowsNoOtherTool(t *testing.T) {
	const config = `{default: deny, rules: [{tools: ["*"], when: 'paths.all(p, p.startsWith("docs/"))', decision: allow}]}`
	if decide(t, config, policy.Input{}).Verdict != tool.Deny || decide(t, config, policy.Input{Meaning: tool.Meaning{Paths: []string{"docs/a"}}}).Verdict != tool.Allow {
		t.Error("want deny without paths, and allow with them")
	}
}

func BenchmarkRulesForOtherTools(b *testing.B) {
	var when policy.Condition
	if err := when.UnmarshalText([]byte("args.amount > 100")); err != nil {
		b.Fatal(err)
	}
	for _, count := range []int{1, 10_000} {
		var p policy.Policy
		for i := range count {
			patterns := []string{fmt.Sprintf("tool_%d", i), fmt.Sprintf("mcp__server%d__*", i), fmt.Sprintf("*_verb%d", i)}
			p.Rules = append(p.Rules, policy.Rule{Tools: patterns, When: &when, Decision: new(tool.Deny)})
		}
		in := policy.Input{Tool: "tool_0", Session: &tool.Session{}, Args: func() map[string]any { return map[string]any{"amount": "50.25"} }}
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			for b.Loop() {
				p.Decide(in)
			}
		})
	}
}

func TestExpressionKeepsEveryDigit(t *testing.T) {
	args := map[string]any{"id": json.Number("123456789012345678901234"), "price": "0.10"}
	for source, want := range map[string]string{"args.id": "123456789012345678901234", "args.price * 3": "0.3"} {
		var e policy.Expression
		if err := e.UnmarshalText([]byte(source)); err != nil {
			t.Fatal(err)
		}
		if got, err := e.Name(policy.Facts{Input: policy.Input{Args: func() map[string]any { return args }, Session: &tool.Session{}}}); got != want {
			t.Errorf("%s: %q, %v", source, got, err)
		}
	}
}
