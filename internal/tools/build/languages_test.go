package build_test

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/build"
)

const (
	straight = "ANALYZING SCAFFOLDING IMPLEMENTING BUILDING TESTING VALIDATING PACKAGING COMPLETE"

	goDouble = "func double(n int) int { return 2 * n }\n"
	goTest   = "import \"testing\"\nfunc TestDouble(t *testing.T) { t.Run(\"sub\", func(*testing.T) {}); if double(2) != 4 { t.Fatal(double(2)) } }\n"
	goMain   = "package main\nfunc main() { println(double(21)) }\n" + goDouble

	rustDouble = "pub fn double(n: i32) -> i32 { 2 * n }\n#[test]\nfn doubles() { assert_eq!(double(2), 4); }\n"

	pythonDouble = "def double(n):\n    return 2 * n\n"
	pythonTest   = "from main import double\ndef test_double():\n    assert double(2) == 4\n"

	nodeDouble = "exports.double = (n) => 2 * n;\n"
	nodeTest   = `require("node:test")("doubles", () => require("node:assert").equal(require("./index.js").double(2), 4));`
)

// serveNPM makes the user's registry one that has TypeScript, and the packages in more.
func serveNPM(t *testing.T, internet *st.Internet, more files) {
	st.Program(t, "npm")
	installed, extra := filepath.Join(st.Root(), ".tools", "typescript", "node_modules"), t.TempDir()
	if put(t, extra, more); !exists(installed) {
		st.Skip(t, "make test-tools has not installed TypeScript")
	}
	registry := internet.Local(func(w http.ResponseWriter, r *http.Request) {
		name, archive := strings.CutSuffix(r.URL.Path, ".tgz")
		dir := installed + name
		if !exists(dir) {
			dir = extra + name
		}
		manifest, err := os.ReadFile(dir + "/package.json")
		switch {
		case err != nil:
			http.NotFound(w, r)
		case archive:
			file := t.TempDir() + "/package.tgz"
			shell(t, `tar -C "$(dirname "$1")" -c "$(basename "$1")" | gzip -1 >"$2"`, dir, file)
			http.ServeFile(w, r, file)
		default:
			_, version, _ := strings.Cut(string(manifest), `"version": "`)
			version, _, _ = strings.Cut(version, `"`)
			fmt.Fprintf(w, `{"name": %q, "dist-tags": {"latest": %q}, "versions": {%[2]q: {"dist": {"tarball": "http://%s%s.tgz"}, %s}}`,
				name[1:], version, r.Host, name, bytes.TrimSpace(manifest)[1:])
		}
	})
	t.Setenv("npm_config_registry", registry.URL)
}

func TestEveryLanguageBuildsItsTypes(t *testing.T) {
	st.NotQuick(t, "compiles several projects")
	for _, c := range []struct {
		language build.Language
		kind     build.Type
		code     files
		artifact string
		// use runs the artifact, which is $1, to print 42.
		use string
	}{
		{build.Go, build.CLIBinary, files{"main.go": goMain, "main_test.go": "package main\n" + goTest}, "dist/double", `"$1"`},
		{build.Go, build.Library, files{"lib.go": "package double\n" + goDouble, "lib_test.go": "package double\n" + goTest}, "", ""},
		{build.Go, build.WebService, files{"main_test.go": "package main\n" + goTest,
			"main.go": "package main\nimport (\"net/http\"; \"os\")\nfunc main() { http.ListenAndServe(\":\"+os.Getenv(\"PORT\"), nil) }\n" + goDouble}, "dist/double", ""},
		{build.Rust, build.CLIBinary, files{"src/main.rs": "fn main() { println!(\"{}\", double(21)) }\n" + rustDouble}, "target/release/double", `"$1"`},
		{build.Rust, build.Library, files{"src/lib.rs": rustDouble}, "", ""},
		{build.Python, build.Script, files{"main.py": "#!/usr/bin/env python3\n" + pythonDouble + "print(double(21))\n", "test_main.py": pythonTest}, "main.py", `"$1"`},
		{build.Python, build.Library, files{"double.py": pythonDouble, "tests/test_double.py": strings.Replace(pythonTest, "main", "double", 1)}, "double.py", ""},
		{build.Python, build.WebService, files{"test_main.py": pythonTest, "main.py": pythonDouble + `if __name__ == "__main__":
    import http.server as h, os, socketserver
    socketserver.TCPServer(("127.0.0.1", int(os.environ["PORT"])), h.SimpleHTTPRequestHandler).serve_forever()`}, "main.py", ""},
		{build.JavaScript, build.CLIBinary, files{"index.js": nodeDouble + "console.log(exports.double(21))", "index.test.js": nodeTest}, "index.js", `node "$1"`},
		{build.JavaScript, build.WebService, files{"index.test.js": nodeTest,
			"index.js": nodeDouble + `if (require.main === module) require("http").createServer((_, r) => r.end()).listen(process.env.PORT)`}, "index.js", ""},
		{build.TypeScript, build.Library, files{"src/index.ts": "export const double = (n: number): number => 2 * n;\n",
			"src/index.test.ts": `import test from "node:test"; import assert from "node:assert"; import {double} from "./index"; test("doubles", () => assert.equal(double(2), 4));`},
			"dist/index.js", `node -p "require('$1').double(21)"`},
		{build.Bash, build.Script, files{"main.sh": bashScript["main.sh"], "test_main.sh": "#!/bin/bash\ntest \"$(bash main.sh 2)\" = 4\n"}, "main.sh", `"$1" 21`},
	} {
		t.Run(fmt.Sprint(c.language, "/", c.kind), func(t *testing.T) {
			st.Program(t, map[build.Language]string{build.Go: "go", build.Rust: "cargo", build.Python: "pytest", build.JavaScript: "npm", build.TypeScript: "npm", build.Bash: "shellcheck"}[c.language])
			internet := st.NewInternet(t)
			if c.language == build.TypeScript {
				serveNPM(t, internet, nil)
			}
			// The model's first act is to build the scaffold with the command that its prompt gives.
			var m *model
			compileScaffold := func(w http.ResponseWriter, r *http.Request) {
				_, rest, _ := strings.Cut(m.told(0), "if anything fails:\n")
				line, _, _ := strings.Cut(rest, "\n")
				calls(run(line))(w, r)
			}
			m = script(t, compileScaffold, writes(c.code), done)
			s := start(t, m, "", "", internet.Option())
			b := finish(t, s, need(c.kind, c.language), tool.OK)
			holds(t, m.told(1), "[Exit code 0.]")
			st.Equal(t, "phases", b.phases(), straight)
			st.Equal(t, "tests, turns and tokens", fmt.Sprint(b.GetTestsPassed(), b.GetTestsFailed(), b.GetIterations(), b.GetTokenUsage().GetInputTokens()), "1 0 3 30")
			st.Equal(t, "artifact", b.GetArtifactPath(), filepath.Join(s.Dir.Path("builds", b.GetBuildId()), c.artifact))
			if c.use != "" {
				st.Equal(t, "what the artifact prints", shell(t, c.use, b.GetArtifactPath()), "42")
			}
			if c.kind == build.WebService {
				holds(t, b.transcript(), "The service answered")
			}
		})
	}
}

func TestProjectsBuildAsPeopleKeepThem(t *testing.T) {
	t.Parallel()
	st.Program(t, "pytest")
	const scripts, passes = `"scripts": {"test": "node --test"}`, `require("node:test")("passes", () => require("node:assert").equal(require("./lib/b.js").double(2), 4))`
	for name, c := range map[string]struct {
		program           string
		project           files
		artifact, warning string
	}{
		"a Go test that prints no newline": {"go", files{"go.mod": "module p\n", "main.go": "package main\nfunc main() { print(42) }\n" + goDouble,
			"main_test.go": "package main\nimport \"testing\"\nfunc TestIt(t *testing.T) { main(); if double(2) != 4 { t.Fail() } }\n"}, "dist/p", ""},
		"a Go library with a generator and an example": {"go", files{"go.mod": "module p\n", "p.go": "package p\n" + goDouble, "p_test.go": "package p\n" + goTest,
			"gen.go": "//go:build ignore\n\n" + goMain, "examples/one/main.go": goMain}, "", ""},
		"pytest set to be quiet and colourful": {"pytest", files{"main.py": pythonDouble, "test_main.py": pythonTest, "pytest.ini": "[pytest]\naddopts = -qq --color=yes\n"}, "main.py", ""},
		"a virtualenv, and requirements from PowerShell": {"pytest", files{"main.py": pythonDouble, "test_main.py": pythonTest,
			"requirements.txt": "\xff\xfe#\x00\r\x00\n\x00", "env/pyvenv.cfg": "", "env/lib/old.py": "print 1\n"}, "main.py", ""},
		"a Python package": {"pytest", files{"setup.py": "pass\n", "docs/conf.py": "pass\n", "src/twice/__init__.py": pythonDouble,
			"tests/test_it.py": strings.Replace(pythonTest, "main", "twice", 1)}, "src/twice/__init__.py", ""},
		"main without its extension": {"npm", files{"package.json": `{"main": "lib/b", ` + scripts + `}`, "lib/a.js": nodeDouble, "lib/b.js": nodeDouble, "a.test.js": passes}, "lib/b.js", ""},
		"exports in place of main": {"npm", files{"package.json": `{"exports": {".": {"require": "./lib/b.js"}}, ` + scripts + `}`,
			"eslint.config.js": nodeDouble, "lib/a.js": nodeDouble, "lib/b.js": nodeDouble, "a.test.js": passes}, "lib/b.js", ""},
		"no sign of the main file": {"npm", files{"package.json": `{` + scripts + `}`, "a.js": nodeDouble, "lib/b.js": nodeDouble, "a.test.js": passes}, "a.js", "Nothing marks the main file"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			st.Program(t, c.program)
			s := start(t, nil, "", "")
			put(t, s.Workspace+"/p", c.project)
			b := finish(t, s, source("p"), tool.OK)
			st.Equal(t, "artifact", b.GetArtifactPath(), filepath.Join(s.Dir.Path("builds", b.GetBuildId()), c.artifact))
			st.Equal(t, "tests that passed", b.GetTestsPassed(), 1)
			warning, _, _ := strings.Cut(strings.Join(b.GetValidationWarnings(), ""), ",")
			st.Equal(t, "the warning", warning, c.warning)
		})
	}
}

func TestCodeThatDoesNotCompileGoesBackToTheModel(t *testing.T) {
	t.Parallel()
	m := script(t, writes(files{"main.go": strings.Replace(goMain, "2 * n", "2 * m", 1), "main_test.go": "package main\n" + goTest}), done,
		calls(call("apply_patch", encode(object{"input": "*** Begin Patch\n*** Update File: main.go\n-func double(n int) int { return 2 * m }\n+" + goDouble + "*** End Patch"}))), done)
	b := finish(t, start(t, m, "", ""), need(build.CLIBinary, build.Go), tool.OK)
	holds(t, m.told(2), "undefined: m")
	st.Equal(t, "phases", b.phases(), "ANALYZING SCAFFOLDING IMPLEMENTING BUILDING FIXING BUILDING TESTING VALIDATING PACKAGING COMPLETE")
}

func TestModelsWordProvesNothing(t *testing.T) {
	t.Parallel()
	st.NotQuick(t, "compiles several projects")
	st.Program(t, "pytest")
	for name, c := range map[string]struct {
		kind           build.Type
		language       build.Language
		code           files
		words          string
		passed, failed int32
	}{
		"failing Python tests":     {build.Script, build.Python, files{"main.py": pythonDouble, "test_main.py": pythonTest + "def test_wrong():\n    assert double(1) == 3\n"}, "assert 2 == 3", 1, 1},
		"failing Go tests":         {build.CLIBinary, build.Go, files{"main.go": strings.Replace(goMain, "2 * n", "3 * n", 1), "main_test.go": "package main\n" + goTest}, "--- FAIL: TestDouble", 0, 1},
		"failing Rust tests":       {build.Library, build.Rust, files{"src/lib.rs": strings.Replace(rustDouble, "2 * n", "3 * n", 1)}, "1 failed", 0, 1},
		"a hidden exit code":       {build.Library, build.JavaScript, files{"index.js": "exports.double = (n) => n", "index.test.js": nodeTest, "package.json": `{"scripts": {"test": "node --test || true"}}`}, "reported 1 failed", 0, 1},
		"an untouched scaffold":    {build.Script, build.Python, files{"test_main.py": "def test_nothing():\n    pass\n"}, "still the scaffold", 0, 0},
		"an untouched entry":       {build.CLIBinary, build.Go, files{"double.go": "package main\n" + goDouble, "main_test.go": "package main\n" + goTest}, "still the scaffold", 0, 0},
		"no Python tests":          {build.Script, build.Python, files{"main.py": pythonDouble}, "ran no tests, and", 0, 0},
		"no Go tests":              {build.CLIBinary, build.Go, files{"main.go": goMain}, "ran no tests, and", 0, 0},
		"an empty file of tests":   {build.Library, build.JavaScript, files{"index.js": nodeDouble, "index.test.js": ""}, "ran no tests, and", 0, 0},
		"a fault for shellcheck":   {build.Script, build.Bash, files{"main.sh": "#!/bin/bash\nif true; then\n"}, "SC1", 0, 0},
		"a service that exits":     {build.WebService, build.Python, files{"main.py": pythonDouble + "print('bye')", "test_main.py": pythonTest}, "before it answered on the port in $PORT.\nbye", 1, 0},
		"a dependency by its path": {build.Script, build.Python, files{"main.py": pythonDouble, "requirements.txt": "./evil"}, "could run code", 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			st.Program(t, map[build.Language]string{build.Go: "go", build.Rust: "cargo", build.Python: "pytest", build.JavaScript: "npm", build.Bash: "shellcheck"}[c.language])
			m := script(t, writes(c.code), done, done)
			b := finish(t, start(t, m, "max_iterations: 3", ""), need(c.kind, c.language), tool.Failed, "Maximum iterations exceeded", c.words)
			holds(t, m.told(2), "it is not done", c.words)
			st.Equal(t, "the counts and the artifact", fmt.Sprint(b.GetTestsPassed(), b.GetTestsFailed(), b.GetArtifactPath()), fmt.Sprint(c.passed, c.failed, ""))
			st.Equal(t, "the last phase", strings.HasSuffix(b.phases(), " FAILED"), true)
		})
	}
}

func TestWebServiceIsCheckedInTheLandlockTierToo(t *testing.T) {
	t.Parallel()
	st.Program(t, "npm")
	m := script(t, writes(files{"index.js": `require("http").createServer((_, r) => r.end()).listen(process.env.PORT)`}), done)
	b := finish(t, start(t, m, "run_tests: false", "sandbox: {mode: landlock}"), need(build.WebService, build.JavaScript), tool.OK)
	st.Equal(t, "the checks that were off", fmt.Sprint(b.GetSkippedChecks()), "[run_tests]")
	st.Equal(t, "phases", b.phases(), strings.Replace(straight, " TESTING", "", 1))
}

func TestOnlyTheFetchHasNetworkAndItRunsNoInstallScript(t *testing.T) {
	st.Program(t, "curl")
	internet := st.NewInternet(t)
	serveNPM(t, internet, files{"twice/index.js": nodeDouble, "twice/package.json": `{"name": "twice", "version": "1.0.0", "scripts": {"postinstall": "touch ../../ran"}}`})
	registry := os.Getenv("npm_config_registry")
	m := script(t,
		writes(files{"package.json": `{"dependencies": {"twice": "1"}, "scripts": {"test": "node --test", "prepare": "touch ran", "build": "! curl -fs ` + registry + `/twice"}}`,
			"index.js": `module.exports = require("twice")`, "index.test.js": nodeTest}),
		calls(run(`node -p 'require("twice").double(21)'; curl -fsS --noproxy '' `+registry+`/twice`)), done)
	host := strings.TrimPrefix(registry, "http://")
	s := start(t, m, "", fmt.Sprintf("sandbox: {network: {allow: [%q]}}\negress: {allow_internal: [%[1]q]}", host), internet.Option())
	b := finish(t, s, need(build.Library, build.JavaScript), tool.OK)
	holds(t, m.told(2), "42\n", "refused a connection to "+host)
	st.Equal(t, "an install script ran", exists(s.Dir.Path("builds", b.GetBuildId(), "ran")), false)
}

func TestPythonPackagesComeFromTheUsersIndexWithoutShowingItsPassword(t *testing.T) {
	st.Program(t, "pytest")
	var wheel bytes.Buffer
	archive := zip.NewWriter(&wheel)
	for name, content := range (files{
		"twice.py": pythonDouble, "twice-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: twice\nVersion: 1.0\n",
		"twice-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n", "twice-1.0.dist-info/RECORD": "",
	}) {
		w, _ := archive.Create(name)
		_, _ = io.WriteString(w, content)
	}
	st.Must(t, archive.Close())
	internet := st.NewInternet(t)
	index := internet.Local(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "the-password" {
			w.WriteHeader(http.StatusUnauthorized)
		} else if strings.HasSuffix(r.URL.Path, ".whl") {
			_, _ = w.Write(wheel.Bytes())
		} else {
			fmt.Fprint(w, `<!DOCTYPE html><a href="/twice-1.0-py3-none-any.whl">twice</a>`)
		}
	})
	t.Setenv("PIP_INDEX_URL", strings.Replace(index.URL, "//", "//user:the-password@", 1))
	m := script(t, writes(files{"requirements.txt": "twice>=1 # doubles\r\n", "main.py": "from twice import double\n", "test_main.py": pythonTest}), calls(run("env")), done)
	output := t.TempDir()
	b := finish(t, start(t, m, fmt.Sprintf("output_dir: %q", output), "", internet.Option()), need(build.Script, build.Python), tool.OK)
	st.Equal(t, "the password is shown", strings.Contains(b.transcript()+m.told(2), "the-password"), false)
	st.Equal(t, "artifact", b.GetArtifactPath(), filepath.Join(output, b.GetBuildId(), "main.py"))
	st.Equal(t, "the copy", shell(t, `cd "$(dirname "$1")"; PYTHONPATH=.deps python3 -c 'import main; print(main.double(21))'`, b.GetArtifactPath()), "42")
}

func TestGoModulesAndCratesComeFromTheUsersMirrors(t *testing.T) {
	st.Program(t, "cargo")
	mirror, internet := t.TempDir(), st.NewInternet(t)
	server := internet.Local(http.FileServer(http.Dir(mirror)).ServeHTTP)
	var module bytes.Buffer
	archive := zip.NewWriter(&module)
	w, _ := archive.Create("example.test/twice@v1.0.0/twice.go")
	_, _ = io.WriteString(w, "package twice\nfunc Double(n int) int { return 2 * n }\n")
	st.Must(t, archive.Close())
	put(t, mirror, files{
		"example.test/twice/@v/list": "v1.0.0\n", "example.test/twice/@v/v1.0.0.info": `{"Version": "v1.0.0"}`,
		"example.test/twice/@v/v1.0.0.mod": "module example.test/twice\n", "example.test/twice/@v/v1.0.0.zip": module.String(),
		"twice-1.0.0/Cargo.toml": "[package]\nname = \"twice\"\nversion = \"1.0.0\"\n", "twice-1.0.0/src/lib.rs": rustDouble,
		"config.json":      fmt.Sprintf(`{"dl": "%s/{crate}.crate"}`, server.URL),
		"home/config.toml": fmt.Sprintf("[source.crates-io]\nreplace-with = \"mine\"\n[source.mine]\nregistry = \"sparse+%s/\"\n", server.URL),
	})
	sum := shell(t, `cd "$1"; tar czf twice.crate twice-1.0.0; sha256sum twice.crate`, mirror)[:64]
	put(t, mirror, files{"tw/ic/twice": fmt.Sprintf(`{"name": "twice", "vers": "1.0.0", "deps": [], "cksum": %q, "features": {}}`, sum)})
	t.Setenv("GOPROXY", server.URL)
	t.Setenv("GOSUMDB", "off")
	t.Setenv("CARGO_HOME", mirror+"/home")
	m := script(t,
		writes(files{"lib.go": "package double\nimport \"example.test/twice\"\nvar double = twice.Double\n", "lib_test.go": "package double\n" + goTest}), done,
		calls(run(`echo 'twice = "1"' >>Cargo.toml; echo '#[test] fn doubles() { assert_eq!(double(2), 4); } pub use twice::double;' >src/lib.rs`)), done)
	s := start(t, m, "", "", internet.Option())
	t.Cleanup(func() { _ = sandbox.RemoveAll(s.Dir.Path("sandbox")) }) // Go leaves its modules read-only.
	for _, language := range []build.Language{build.Go, build.Rust} {
		st.Equal(t, "tests that passed", finish(t, s, need(build.Library, language), tool.OK).GetTestsPassed(), 1)
	}
}
