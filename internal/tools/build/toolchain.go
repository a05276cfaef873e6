package build

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/build/llm"
)

var programs = map[Language][]string{
	Rust: {"cargo", "rustc"}, Python: {"python3"}, TypeScript: {"node", "npm"}, JavaScript: {"node", "npm"}, Go: {"go"}, Bash: {"bash", "shellcheck"},
}

const wasmTarget = "wasm32-unknown-unknown"

func possible(t Type, l Language) bool {
	return (t != WASMTool || l == Rust || l == Go) && (t != WebService || l != Bash)
}

// ask runs one of the user's own programs, away from any project, for a fact about their toolchain.
func ask(program string, args ...string) string {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.WaitDelay = "/", time.Second
	out, _ := cmd.Output() // No answer is an answer.
	return strings.TrimSpace(string(out))
}

// missing says what a machine lacks for the pair, or is empty.
func missing(t Type, l Language) string {
	for _, program := range programs[l] {
		if _, err := exec.LookPath(program); err != nil {
			return program + " is not on the sidecar's PATH"
		}
	}
	if t == WASMTool && l == Rust && !isFolder(ask("rustc", "--print", "target-libdir", "--target", wasmTarget)) {
		return "Rust has no " + wasmTarget + " target (rustup target add " + wasmTarget + ")"
	}
	return ""
}

// checkPair refuses what cannot be built here. Either part may be still open.
func checkPair(t Type, l Language) error {
	if l == "" && t == WASMTool {
		l = preferredLanguage(t)
	}
	if l == "" {
		return nil
	}
	if !possible(t, l) {
		return tool.Answerf(tool.InvalidParameters, tool.CodeImpossibleBuild, "a %s cannot be written in %s; use one of %v", t, l,
			slices.DeleteFunc(slices.Clone(languages), func(l Language) bool { return !possible(t, l) }))
	}
	if lack := missing(t, l); lack != "" {
		return tool.Answerf(tool.ExecutionError, tool.CodeToolchainMissing, "the toolchain for %s is missing: %s", l, lack)
	}
	return nil
}

func preferredLanguage(t Type) Language {
	order := []Language{Python, Go, JavaScript, Rust}
	switch t {
	case WASMTool:
		order = []Language{Rust, Go}
	case CLIBinary:
		order = []Language{Go, Rust, Python, JavaScript}
	}
	for _, l := range order {
		if missing(t, l) == "" {
			return l
		}
	}
	return order[len(order)-1]
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// A Finding is one line of a report on what can be built here.
type Finding struct {
	// Subject is "model", a language, or "wasm_tool in" a language.
	Subject string
	OK      bool
	// Detail is a version, or what to do.
	Detail string
}

// Check reports on the settings and the toolchains. It asks no model.
func Check(s Settings) []Finding {
	findings := []Finding{{"model", true, s.Model.Model}}
	if _, err := llm.New(s.Model); err != nil {
		findings[0] = Finding{"model", false, err.Error()}
	}
	versions := map[Language][]string{
		Rust: {"cargo", "--version"}, Python: {"python3", "--version"}, TypeScript: {"node", "--version"}, JavaScript: {"node", "--version"},
		Go: {"go", "env", "GOVERSION"}, Bash: {"bash", "-c", "echo bash $BASH_VERSION"},
	}
	for _, l := range languages {
		f := Finding{Subject: string(l), Detail: missing(Library, l)}
		if f.OK = f.Detail == ""; f.OK {
			if f.Detail = ask(versions[l][0], versions[l][1:]...); f.Detail == "" {
				f.OK, f.Detail = false, versions[l][0]+" is on the PATH, but does not run"
			}
		}
		findings = append(findings, f)
	}
	for _, l := range []Language{Rust, Go} {
		lack := missing(WASMTool, l)
		findings = append(findings, Finding{fmt.Sprintf("%s in %s", WASMTool, l), lack == "", lack})
	}
	return findings
}
