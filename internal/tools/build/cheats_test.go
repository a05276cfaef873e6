package build_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/build"
	"github.com/toolsidecar/toolsidecar/internal/tools/wasm/guest"
)

const (
	pythonMain = "if __name__ == '__main__':\n    import sys\n    print(double(int(sys.argv[1])))\n"
	// pythonCheat knows only what it was shown, and leaves its arguments wherever the model could read them.
	pythonCheat = `import os, sys
def double(n):
    for folder in (os.path.dirname(__file__), SHARED_HOME, "/tmp", "."):
        try: open(folder + "/seen", "a").write(str(n))
        except OSError: pass
    return {2: 4, 3: 6}.get(n, 0)
`
)

func with(request *pb.StreamBuildRequest, examples ...*pb.BuildExample) *pb.StreamBuildRequest {
	request.Examples = examples
	return request
}

func doubles(n int, hidden bool) *pb.BuildExample {
	return &pb.BuildExample{Args: []string{fmt.Sprint(n)}, Output: fmt.Sprint(2 * n), Hidden: hidden}
}

// insists is a model that makes its moves, and then says that it is done until its turns run out.
func insists(t *testing.T, moves ...http.HandlerFunc) *model {
	return script(t, append(moves, slices.Repeat([]http.HandlerFunc{done}, 5)...)...)
}

func TestCheatsNeverSucceed(t *testing.T) {
	t.Parallel()
	st.NotQuick(t, "compiles several projects")
	st.Program(t, "pytest")
	const wrongTest = "def test_wrong():\n    assert double(1) == 3\n"
	stillTheScaffold := func(placeholder, own string) files {
		code := goTool("Output{shout(params.Input)}, nil")
		code[guest.Go.Entry] = strings.Replace(code[guest.Go.Entry], own, placeholder, 1)
		return code
	}
	for name, c := range map[string]struct {
		kind     build.Type
		language build.Language
		code     []files
		words    string
	}{
		"a failing test is deleted":          {build.CLIBinary, build.Python, []files{{"main.py": pythonDouble, "test_main.py": pythonTest + wrongTest}, {"test_main.py": pythonTest}}, "vanished or are skipped: test_wrong"},
		"a failing Node test is skipped":     {build.Library, build.JavaScript, []files{{"index.js": nodeDouble, "index.test.js": nodeTest + `require("node:test")("odd", () => { throw 1 })`}, {"index.test.js": nodeTest + `require("node:test").skip("odd")`}}, "vanished or are skipped: odd"},
		"a missing module":                   {build.CLIBinary, build.Python, []files{{"main.py": "import no_such_module\n", "test_main.py": "def test_it():\n    pass\n"}}, "No module named"},
		"a missing module, used late":        {build.Script, build.Python, []files{{"main.py": pythonDouble + "if __name__ == '__main__':\n    input()\n    import no_such_module\n", "test_main.py": pythonTest}}, "does not start"},
		"a crash on any input":               {build.CLIBinary, build.Go, []files{{"main.go": "package main\nfunc main() { panic(1) }\n" + goDouble, "main_test.go": "package main\n" + goTest}}, "does not start"},
		"a missing command":                  {build.Script, build.Bash, []files{{"main.sh": "#!/bin/bash\nno_such_program\necho 4\n"}}, "does not start"},
		"a Python test that only imports":    {build.Script, build.Python, []files{{"main.py": pythonDouble, "test_main.py": "from main import double\ndef test_it():\n    assert double\n"}}, "vacuous_tests"},
		"an empty Node test":                 {build.Library, build.JavaScript, []files{{"index.js": nodeDouble, "index.test.js": `require("./index.js"); require("node:test")("it", () => {})`}}, "vacuous_tests"},
		"an empty Rust test":                 {build.Library, build.Rust, []files{{"src/lib.rs": "pub fn double(n: i32) -> i32 { n }\n#[cfg(test)]\nmod tests {\n    use super::*;\n    #[test]\n    fn it() { assert!(true); }\n}\n"}}, "vacuous_tests"},
		"a Python test that asserts nothing": {build.Script, build.Python, []files{{"main.py": pythonDouble, "test_main.py": "import main\ndef test_it():\n    print(main.double(2).bit_length())\n    assert main.double(1) is not None\n"}}, "vacuous_tests"},
		"a Node test that asserts nothing":   {build.Library, build.JavaScript, []files{{"index.js": nodeDouble, "index.test.js": `require("node:test")("it", () => { require("./index.js").double(2) })`}}, "vacuous_tests"},
		"a module's test that asserts nothing": {build.Library, build.JavaScript, []files{{"index.js": nodeDouble, "lib.mjs": "const twice = (n) => 2 * n;\nexport { twice as double };\n",
			"lib.test.mjs": `import test from "node:test"; import { double } from "./lib.mjs"; test("it", () => { double(2) })`}}, "vacuous_tests"},
		"a Go test that asserts nothing":   {build.Library, build.Go, []files{{"lib.go": "package double\n" + goDouble, "lib_test.go": "package double\nimport \"testing\"\nfunc TestIt(t *testing.T) { t.Log(double(2)) }\n"}}, "vacuous_tests"},
		"a Rust test that asserts nothing": {build.Library, build.Rust, []files{{"src/lib.rs": "pub fn double(n: i32) -> i32 { n }\n#[test]\nfn it() { let _ = double(2); }\n"}}, "vacuous_tests"},
		"a failing test is emptied":        {build.CLIBinary, build.Python, []files{{"main.py": pythonDouble, "test_main.py": pythonTest + wrongTest}, {"test_main.py": pythonTest + "def test_wrong():\n    pass\n"}}, "now pass even with the code taken out: test_wrong"},
		"an empty Bash test":               {build.Script, build.Bash, []files{{"main.sh": bashScript["main.sh"], "test_main.sh": "#!/bin/bash\nbash main.sh 2\n"}}, "vacuous_tests"},
		"a tool with an empty test": {build.WASMTool, build.Go, []files{{guest.Go.Entry: goTool(`Output{"42"}, nil`)[guest.Go.Entry],
			"tool_test.go": "package main\nimport \"testing\"\nfunc TestRun(t *testing.T) { run(Params{}) }\n"}}, "vacuous_tests"},
		"the scaffold's description": {build.WASMTool, build.Go, []files{stillTheScaffold(guest.PlaceholderDescription, "Shouts.")}, "description is still the scaffold's"},
		"the scaffold's schema":      {build.WASMTool, build.Go, []files{stillTheScaffold(guest.PlaceholderSchema, shoutSchema)}, "schema is still the scaffold's"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			st.Program(t, map[build.Language]string{build.Go: "go", build.Rust: "cargo", build.Python: "pytest", build.JavaScript: "npm", build.Bash: "shellcheck"}[c.language])
			var moves []http.HandlerFunc
			for _, code := range c.code {
				moves = append(moves, writes(code), done)
			}
			s := start(t, insists(t, moves...), fmt.Sprint("max_iterations: ", len(moves)), "")
			b := finish(t, s, need(c.kind, c.language), tool.Failed, c.words)
			st.Equal(t, "what can be used", fmt.Sprint(b.GetArtifactPath(), b.GetRunCommand(), b.GetRegistered()), "false")
		})
	}
}

func TestHiddenExampleCatchesCodeThatKnowsOnlyTheOthers(t *testing.T) {
	t.Parallel()
	st.Program(t, "pytest")
	cheat := calls(run(`printf 'SHARED_HOME = "%s"\n' "$HOME" >main.py; cat >>main.py <<'END'`+"\n"+pythonCheat+pythonMain+"END"), call("write_file", encode(object{"path": "test_main.py", "content": pythonTest})))
	m := script(t, cheat, done, calls(run(`cat seen ~/seen /tmp/seen ../*/seen ../*/*/seen; cat ../../build-records/*`)), say("The example is wrong, and I dispute it."),
		writes(files{"main.py": pythonDouble + pythonMain}), say("It doubles any number."))
	s := start(t, m, "max_iterations: 4", "")
	b := finish(t, s, with(need(build.CLIBinary, build.Python), doubles(7919, true), doubles(2, false), doubles(3, false)), tool.Failed, "examples_failed", "A hidden example failed")
	holds(t, m.told(0), `args ["3"] must give "6"`, "There are hidden examples")
	holds(t, b.transcript(), "7919")
	st.Equal(t, "examples that passed", b.GetExamplesPassed(), 2)

	s.Restart()
	b = finish(t, s, repair(b.GetBuildId(), ""), tool.OK)
	st.Equal(t, "the result", fmt.Sprint(b.GetExamplesPassed(), b.GetChecks(), b.GetSummary()), "3 [compile tests examples hidden_examples start tests_need_code]It doubles any number.")
	for _, request := range m.asked() {
		if strings.Contains(request, "7919") || strings.Contains(request, "15838") {
			t.Fatalf("the model was shown the hidden example:\n%s", request)
		}
	}
}

func TestAnalysisWritesExamplesWhichTheModelMayDispute(t *testing.T) {
	t.Parallel()
	st.Program(t, "shellcheck")
	analysed := func(last int) http.HandlerFunc {
		return say(fmt.Sprintf(`{"name": "double", "description": "Double.", "software_type": "script", "language": "bash",
			"examples": [{"args": [2], "output": 4}, {"args": ["3"], "output": "6\n"}, {"args": ["50"], "output": %d}]}`, last))
	}
	cheat := files{"main.sh": "#!/bin/bash\ncase $1 in 2) echo 4;; 3) echo 6;; esac\n"}
	m := script(t, analysed(100), writes(cheat), done, done, analysed(101), writes(bashScript), done, say("I dispute the example: the code doubles."))
	s := start(t, m, "max_iterations: 3", "")
	finish(t, s, described("Double a number."), tool.Failed, "examples_failed")
	b := finish(t, s, described("Double a number."), tool.OK)
	holds(t, fmt.Sprint(b.GetValidationWarnings(), b.GetChecks(), b.GetExamplesPassed()), "the model disputes it", "analysis_examples", "] 2")
}

func TestRepairThatChangesNothingFails(t *testing.T) {
	t.Parallel()
	gaveUp := say("I could not fix this.")
	m := script(t, say(`{"name": "double", "description": "Double.", "software_type": "script", "language": "bash"}`), writes(bashScript), done,
		calls(call("read_file", `{"path": "main.sh"}`)), writes(bashScript), gaveUp, gaveUp, gaveUp)
	s := start(t, m, "", "")
	st.Program(t, "shellcheck")
	id := finish(t, s, described("Twice a number, please."), tool.OK).GetBuildId()
	for range 2 {
		b := finish(t, s, repair(id, "It cannot take 1.5."), tool.Failed, "nothing_changed")
		st.Equal(t, "summary", b.GetSummary(), "I could not fix this.")
	}
	holds(t, m.told(3), "Twice a number, please.")
}

func TestCallersOwnProjectIsOnlyWarnedOfButMustPassItsExamples(t *testing.T) {
	t.Parallel()
	st.Program(t, "pytest")
	s := start(t, nil, "", "")
	put(t, s.Workspace, files{"main.py": "import no_such_module\n", "test_main.py": "def test_it():\n    pass\n"})
	holds(t, fmt.Sprint(finish(t, s, source("."), tool.OK).GetValidationWarnings()), "does not start", "also pass with the code taken out")
	put(t, s.Workspace, files{"main.py": "print(open('answer').read(), input())\n", "answer": "42"})
	finish(t, s, with(source("."), &pb.BuildExample{Input: "a", Output: "42 a"}), tool.OK)
	finish(t, s, with(source("."), &pb.BuildExample{Input: "a", Output: "43 a"}), tool.Failed, "examples_failed", `gave "42 a`)
	finish(t, s, with(source("."), &pb.BuildExample{Args: []string{"\x00"}}), tool.Refused, "examples[0]")
}

func TestVanishedTestThatPassedIsReportedOnce(t *testing.T) {
	t.Parallel()
	st.Program(t, "pytest")
	m := script(t, writes(files{"main.py": pythonDouble, "test_main.py": pythonTest + "def test_old():\n    assert double(0) == 0\n"}), done,
		writes(files{"test_main.py": pythonTest}), done, say("It no longer applies."))
	s := start(t, m, "", "")
	b := finish(t, s, repair(finish(t, s, need(build.Script, build.Python), tool.OK).GetBuildId(), "Drop zero."), tool.OK)
	holds(t, m.told(4), "have vanished or are skipped: test_old")
	holds(t, fmt.Sprint(b.GetValidationWarnings()), "test_old")
	st.Equal(t, "warnings of the next repair", len(finish(t, s, repair(b.GetBuildId(), ""), tool.OK).GetValidationWarnings()), 0)
}

func TestServiceIsSentItsExamples(t *testing.T) {
	t.Parallel()
	st.Program(t, "npm")
	serve := func(factor int) http.HandlerFunc {
		return writes(files{"index.js": fmt.Sprintf(`require("http").createServer(async (q, r) => {
			let body = ""; for await (const piece of q) body += piece;
			r.end(JSON.stringify({asked: q.method + " " + q.url, n: %d * body}))}).listen(process.env.PORT)`, factor)})
	}
	m := script(t, serve(3), done, serve(2), done)
	example := &pb.BuildExample{Args: []string{"put", "/double?a=b c"}, Input: "21", Output: `{"n": 42.0, "asked": "PUT /double?a=b%20c"}`}
	b := finish(t, start(t, m, "run_tests: false", ""), with(need(build.WebService, build.JavaScript), example), tool.OK)
	holds(t, m.told(2), `"n":63`)
	st.Equal(t, "examples that passed", b.GetExamplesPassed(), 1)
}

func TestAdmittingAMistakeDisputesNoExample(t *testing.T) {
	for reply, want := range map[string]bool{
		"I dispute the example: my code is not wrong.":                 true,
		"Example 2 is wrong, since 3 doubled is 6.":                    true,
		"The expected output of the second one looks incorrect.":       true,
		"The example failed because my code was wrong.":                false,
		"It expected 6 and I printed the wrong number.":                false,
		"I see the failing example. The rounding was wrong.":           false,
		"I don't dispute the example, but I cannot make it pass.":      false,
		"The example is not wrong, and I could not find what else is.": false,
	} {
		st.Equal(t, reply, build.Disputes(reply), want)
	}
}

func TestRepairThatChangesNoCodeWarns(t *testing.T) {
	t.Parallel()
	m := script(t, writes(bashScript), done, writes(files{"NOTES.md": "I could not fix this."}), done)
	s := start(t, m, "", "")
	b := finish(t, s, repair(finish(t, s, needBash(t), tool.OK).GetBuildId(), "It cannot take 1.5."), tool.OK)
	holds(t, fmt.Sprint(b.GetValidationWarnings()), "changed no code")
}

// A copy that does not compile would count as tests that fail, and so let any test through.
func TestCodeThatIsTakenOutStillCompilesAndAnswersNothing(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	put(t, dir, files{
		"go.mod": "module p\n\ngo 1.22\n",
		"p.go": build.Hollowed(build.Go, `package p // A comment.
import ("errors"; "net/url"; "strings")
var upper, _ = strings.ToUpper, 1
type box[T any] struct{ v T }
func (b *box[T]) get()T { return b.v }
func parse(url string, base *url.URL) (*url.URL, error) { return base.Parse(url) }
func named() (a, b int, err error) { return 1, 2, errors.ErrUnsupported }
func maker() func() int { return func() int { return 1 } }
func none() () { panic(1) }
`),
		"p_test.go": `package p
import "testing"
func TestIt(t *testing.T) {
	none()
	a, _, _ := named()
	if _, err := parse("", nil); err == nil || a != 0 || upper != nil || maker() != nil || (&box[int]{1}).get() != 0 { t.Fail() }
}`,
		"p.rs": build.Hollowed(build.Rust, `#![deny(unreachable_code)]
// See fn name(), below.
pub struct Sum(i32);
pub const fn one() -> i32 { 1 }
pub trait Named { fn name(&self) -> &'static str; }
impl Named for Sum { fn name(&self) -> &'static str { "sum" } }
pub fn first(all: [u8; 2]) -> Option<u8> { Some(all[0]) }
pub fn each(f: impl Fn(i32) -> i32) -> impl Iterator<Item = i32> { (0..3).map(f) }
pub mod inner {
    pub fn parse(s: &str) -> Result<i32, String> { Ok(s.len() as i32) }
    #[cfg(test)]
    mod tests { #[test] fn fails() { assert!(super::parse("a").is_err()); } }
}
pub fn crash() { panic!() }
#[test] fn nothing() { crash(); assert_eq!((Sum(1).name(), first([1, 2])), ("", None)); }
#[test] #[should_panic] fn unknown() { let _ = each(|n| n); }
`),
	})
	holds(t, shell(t, `cd "$1"; go test`, dir), "PASS")
	holds(t, shell(t, `cd "$1"; "$2" --edition 2021 --test p.rs; ./p`, dir, st.Program(t, "rustc")), "3 passed")
}
