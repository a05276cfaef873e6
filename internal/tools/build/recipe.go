package build

import (
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/tools/wasm/guest"
)

// A recipe is how one type is built in one language.
type recipe struct {
	// files is the scaffold. Its entry holds the line stub until somebody writes the program.
	files       map[string]string
	entry, stub string
	// manifests list the dependencies, and extensions mark source files.
	manifests, extensions []string
	build, test           string
	// count reads one line of the test runner's output.
	count func(line string, c *counts)
	// runner is the program that starts the artifact, unless that is one itself.
	runner string
	// advice tells the model the customs that the checks rely on.
	advice string
}

const stubMark = "SCAFFOLD: replace this"

const (
	cargoMessages = " --message-format=json-render-diagnostics"
	pythonPath    = "PYTHONPATH=.:src:.deps "
	// findOwn starts a search among the project's own files.
	findOwn = `find . -name node_modules -prune -o -name '.?*' -prune -o -type f `
)

func recipeFor(need *requirement) *recipe {
	var r *recipe
	switch need.Language {
	case Go:
		r = &recipe{
			manifests: []string{"go.mod"}, extensions: []string{".go"}, test: "go test -count=1 -v ./...", count: countGo,
			build:  "rm -rf dist && go build -buildvcs=false -o dist/ ./...",
			advice: "Put tests in *_test.go. A module that you import or add to go.mod is fetched for you.",
		}
		if need.Type == Library {
			r.build = "go build ./..."
		}
	case Rust:
		r = &recipe{
			manifests: []string{"Cargo.toml"}, extensions: []string{".rs"}, count: countCargo,
			build: "cargo build --release --offline", test: "cargo test --release --offline --no-fail-fast",
			advice: "Put #[test] functions in the crate or under tests/. List crates in Cargo.toml.",
		}
	case Python:
		r = &recipe{
			manifests: []string{"requirements.txt"}, extensions: []string{".py"}, count: countPytest, runner: "python3",
			build: `python3 -m compileall -q -f -x '/\.' .`, test: pythonPath + "python3 -m pytest -p no:cacheprovider --color=no --verbosity=0 -rpfE --ignore=.deps",
			advice: "Put pytest tests in test_*.py. List packages in requirements.txt, one name and version to a line; their wheels are installed in .deps.",
		}
	case JavaScript, TypeScript:
		r = &recipe{
			manifests: []string{"package.json"}, extensions: []string{".js", ".mjs", ".cjs", ".ts", ".mts"}, test: "npm test", count: countNode, runner: "node",
			build:  "npm run build --if-present && " + findOwn + `\( -name '*.js' -o -name '*.[cm]js' \) -print0 | xargs -0 -n 1 -r node --check`,
			advice: "Put tests for node:test in *.test.js. List packages in package.json; their install scripts are not run.",
		}
		if need.Language == TypeScript {
			r.build = `if grep -q '"build" *:' package.json; then npm run build; else node_modules/.bin/tsc; fi`
			r.advice = strings.Replace(r.advice, "*.test.js", "src/*.test.ts", 1)
		}
	case Bash:
		r = &recipe{
			extensions: []string{".sh"}, count: countScripts, runner: "bash",
			build: findOwn + "-name '*.sh' -exec shellcheck -x --severity=warning {} +",
			test: `s=0; for f in test*.sh *_test.sh tests/*.sh; do [ -f "$f" ] || continue; ` +
				`if bash "$f"; then printf '\nPASSED %s\n' "$f"; else printf '\nFAILED %s\n' "$f"; s=1; fi; done; exit $s`,
			advice: "Tests are optional: each test_*.sh must exit with 0.",
		}
	}
	r.stub = stubMark
	if need.Type != WASMTool {
		r.files, r.entry = scaffoldFor(need)
		return r
	}
	project := guest.Go
	if r.stub = `errors.New("not implemented")`; need.Language == Rust {
		project, r.stub = guest.Rust, `Err("not implemented".into())`
		project.Build += " --offline"
	} else {
		project.Build = "rm -f " + project.Artifact + " && " + project.Build
	}
	r.files, r.entry, r.build = project.Files(), project.Entry, project.Build
	r.advice += " The host functions are in " + project.Bindings + "; leave that and the other bindings as they are."
	return r
}
