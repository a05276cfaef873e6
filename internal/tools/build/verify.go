package build

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/wasm"
	"github.com/toolsidecar/toolsidecar/internal/tools/wasm/guest"
)

// verify is check for a build that goes on after a flaw, and so must report it.
func (j *job) verify(ctx context.Context) error {
	err := j.check(ctx)
	if problem, ok := errors.AsType[*flaw](err); ok {
		headline, details, _ := strings.Cut(problem.message, "\n")
		j.log("The check failed: "+headline, details)
	}
	return err
}

// check is the only thing that can call a build a success. An error that is a *flaw is the software's.
func (j *job) check(ctx context.Context) error {
	// What the model left running could change files under the checks, or answer in the service's place.
	j.o.Sandbox.CloseRoot(j.dir)
	r := j.result
	r.TestsPassed, r.TestsFailed, r.ExamplesPassed, r.Checks, r.ValidationWarnings, j.doubted = 0, 0, 0, nil, nil, nil
	j.enter(building, "Building.")
	if j.untouched() {
		return flawf(tool.CodeUntouchedScaffold, "%s is still the scaffold: it holds %q. Write the implementation in its place.", j.recipe.entry, j.recipe.stub)
	}
	if err := j.fetch(ctx); err != nil {
		return err
	}
	if err := j.compile(ctx); err != nil {
		return err
	}
	j.passed("compile")
	if j.o.RunTests {
		if err := j.test(ctx); err != nil {
			return err
		}
	}
	j.o.Sandbox.CloseRoot(j.dir)
	if err := j.validate(ctx); err != nil {
		return err
	}
	r.ArtifactPath = filepath.Join(j.dir, j.artifact)
	if j.need.Type != WASMTool || !j.o.AutoRegister {
		return nil
	}
	err := j.register(ctx)
	if _, ok := errors.AsType[*flaw](err); ok {
		r.ArtifactPath = ""
	}
	return err
}

// validate makes the checks that the model cannot edit.
func (j *job) validate(ctx context.Context) error {
	j.enter(validating, "Checking the artifact.")
	j.artifact = cmp.Or(j.artifact, j.findArtifact())
	var err error
	switch {
	case j.artifact == "" || j.artifact != "." && !isFile(j.root, j.artifact):
		err = flawf(tool.CodeNoArtifact, "The build made no %s. It should come from %s.", j.need.Type, j.recipe.entry)
	case j.need.Type == WASMTool:
		err = j.checkModule(ctx)
	case j.need.Type != Library:
		err = j.tryProgram(ctx)
	}
	if err == nil && j.result.GetTestsPassed() > 0 {
		err = j.checkVacuous(ctx)
	}
	if err == nil && j.o.RunTests {
		err = j.checkVanished()
	}
	if err == nil && j.beforeCode == j.digestOf(j.written()) {
		j.warn("The repair changed no code, only other files such as tests, notes or settings, so the reported error may still be there.")
	}
	return err
}

// passed names checks in the result.
func (j *job) passed(checks ...string) {
	for _, check := range checks {
		if !slices.Contains(j.result.GetChecks(), check) {
			j.result.Checks = append(j.result.Checks, check)
		}
	}
}

// doubt fails a model's work for a flaw, and only warns of it in the caller's own project.
func (j *job) doubt(problem error) error {
	if problem == nil || j.record.Scaffolded {
		return problem
	}
	j.warn(problem.Error())
	return nil
}

// fingerprint differs once any of the project's own files does.
func (j *job) fingerprint() string { return j.digestOf(ownFiles(j.root)) }

func (j *job) digestOf(names []string) string {
	var all strings.Builder
	for _, name := range names {
		fmt.Fprintln(&all, name, digest(readFile(j.root, name, wasm.MaxModuleBytes)))
	}
	return digest([]byte(all.String()))
}

// written lists the source files that are neither tests nor the scaffold's.
func (j *job) written() []string {
	return slices.DeleteFunc(ownFiles(j.root), func(name string) bool {
		if !slices.Contains(j.recipe.extensions, filepath.Ext(name)) || isTest(name) || isAside(name) && name != j.recipe.entry {
			return true
		}
		source := readText(j.root, name)
		return strings.TrimSpace(source) == "" || j.record.Scaffolded && (source == j.recipe.files[name] || name == j.recipe.entry && strings.Contains(source, j.recipe.stub))
	})
}

// untouched reports whether the artifact would be the scaffold's. A script or library may be in a
// file of the model's choosing; a compiled program starts at its entry.
func (j *job) untouched() bool {
	compiled := j.recipe.runner == "" && j.need.Type != Library || j.need.Language == TypeScript
	return j.record.Scaffolded && (len(j.written()) == 0 || compiled && strings.Contains(readText(j.root, j.recipe.entry), j.recipe.stub))
}

// compile builds the project. Cargo also says what it made, so no stale file is taken for the artifact.
func (j *job) compile(ctx context.Context) error {
	if j.artifact = ""; j.need.Language != Rust {
		return j.execute(ctx, tool.CodeCompileFailed, j.recipe.build, sandbox.Command{}, nil)
	}
	return j.execute(ctx, tool.CodeCompileFailed, j.recipe.build+cargoMessages, sandbox.Command{Env: []string{"CARGO_TARGET_DIR=" + j.dir + "/target"}}, func(line string) bool {
		var message struct {
			Reason, Executable string
			Filenames          []string
		}
		if !strings.HasPrefix(line, `{"reason":`) || json.Unmarshal([]byte(line), &message) != nil {
			return true
		}
		made := message.Executable
		if j.need.Type == WASMTool {
			made = ""
			for _, file := range message.Filenames {
				if strings.HasSuffix(file, ".wasm") {
					made = file
				}
			}
		}
		if name, ok := strings.CutPrefix(made, j.dir+"/"); ok && j.need.Type != Library && filepath.Base(j.artifact) != j.need.Name {
			j.artifact = name
		}
		return false
	})
}

// findArtifact looks where each language's customs put it. A compiled library's is its source folder.
func (j *job) findArtifact() string {
	name := packageName(strings.ToLower(j.need.Name))
	var candidates, guesses []string
	switch l := j.need.Language; {
	case j.need.Type == Library && (l == Go || l == Rust):
		return "."
	case l == Rust:
	case j.need.Type == WASMTool:
		candidates = []string{guest.Go.Artifact}
	case l == Go:
		all, _ := fs.Glob(j.root.FS(), "dist/*")
		candidates = append([]string{"dist/" + j.need.Name, "dist/" + name}, all...)
	default:
		if l == JavaScript || l == TypeScript {
			candidates = j.declaredInPackage()
		}
		extension := j.recipe.extensions[0]
		for _, stem := range []string{strings.TrimSuffix(j.recipe.entry, filepath.Ext(j.recipe.entry)), j.need.Name, name, "main", "index", "app", "server", name + "/__init__"} {
			candidates = append(candidates, stem+extension, "src/"+stem+extension, "dist/"+filepath.Base(stem)+extension)
		}
		guesses = j.written()
	}
	for i, candidate := range slices.Concat(candidates, guesses) {
		candidate = filepath.Clean(candidate)
		uncompiled := j.recipe.runner == "node" && strings.HasSuffix(candidate, "ts")
		if isFile(j.root, candidate) && !uncompiled && (j.recipe.runner == "" || !strings.Contains(readText(j.root, candidate), stubMark)) {
			if i >= len(candidates) && len(guesses) > 1 {
				j.warn(fmt.Sprintf("Nothing marks the main file, so %s was taken, the first of %d. Name the build after the right one.", candidate, len(guesses)))
			}
			return candidate
		}
	}
	return ""
}

func (j *job) declaredInPackage() []string {
	var manifest struct {
		Main    string
		Bin     json.RawMessage
		Exports any
	}
	var bin string
	var bins map[string]string
	_ = json.Unmarshal([]byte(readText(j.root, "package.json")), &manifest) // npm has read it.
	// Node finds main without its extension too.
	modules := append([]string{manifest.Main, manifest.Main + ".js", manifest.Main + "/index.js"}, exported(manifest.Exports)...)
	if j.need.Type == Library || json.Unmarshal(manifest.Bin, &bin) != nil && json.Unmarshal(manifest.Bin, &bins) != nil {
		return modules
	}
	return slices.Concat(slices.Sorted(maps.Values(bins)), []string{bin}, modules)
}

// exported lists the files that a package's "exports" gives for the package itself.
func exported(exports any) (names []string) {
	switch e := exports.(type) {
	case string:
		return []string{e}
	case map[string]any:
		for _, key := range []string{".", "node", "import", "require", "default"} {
			names = append(names, exported(e[key])...)
		}
	}
	return names
}
