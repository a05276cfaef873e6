package build

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/text"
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
	j.result.TestsPassed, j.result.TestsFailed, j.result.ValidationWarnings = 0, 0, nil
	j.enter(building, "Building.")
	if j.untouched() {
		return flawf("untouched_scaffold", "%s is still the scaffold: it holds %q. Write the implementation in its place.", j.recipe.entry, j.recipe.stub)
	}
	if err := j.fetch(ctx); err != nil {
		return err
	}
	if err := j.compile(ctx); err != nil {
		return err
	}
	if j.o.RunTests {
		if err := j.test(ctx); err != nil {
			return err
		}
	}
	j.o.Sandbox.CloseRoot(j.dir)
	j.enter(validating, "Checking the artifact.")
	if j.artifact = cmp.Or(j.artifact, j.findArtifact()); j.artifact == "" || j.artifact != "." && !isFile(j.root, j.artifact) {
		return flawf("no_artifact", "The build made no %s. It should come from %s.", j.need.Type, j.recipe.entry)
	}
	switch j.need.Type {
	case WASMTool:
		return j.checkModule(ctx)
	case WebService:
		return j.checkService(ctx)
	}
	return nil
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
		return j.execute(ctx, "compile_failed", j.recipe.build, sandbox.Command{}, nil)
	}
	return j.execute(ctx, "compile_failed", j.recipe.build+cargoMessages, sandbox.Command{Env: []string{"CARGO_TARGET_DIR=" + j.dir + "/target"}}, func(line string) bool {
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

func (j *job) test(ctx context.Context) error {
	j.enter(testing, "Running the tests.")
	var c counts
	err := j.execute(ctx, "tests_failed", j.recipe.test, sandbox.Command{}, func(line string) bool {
		j.recipe.count(line, &c)
		return true
	})
	j.result.TestsPassed, j.result.TestsFailed = int32(min(max(c.passed, 0), 1e9)), int32(min(c.failed, 1e9))
	j.log(fmt.Sprintf("%d passed, %d failed.", j.result.GetTestsPassed(), c.failed), "")
	problem, _ := errors.AsType[*flaw](err)
	none := c.passed <= 0 && c.failed == 0
	switch {
	case none && j.need.Language != Bash && (err == nil || problem != nil && strings.Contains(problem.message, "no tests ran")):
		return flawf("no_tests", "`%s` ran no tests, and a project without tests is not accepted. %s", j.recipe.test, j.recipe.advice)
	case err == nil && c.failed > 0:
		return flawf("tests_failed", "`%s` exited with 0, but reported %d failed tests.", j.recipe.test, c.failed)
	}
	return err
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

// servicePatience is how long a web service has to start and answer.
const servicePatience = 30 * time.Second

func (j *job) checkService(ctx context.Context) error {
	// A port that is free on the machine is free in every tier.
	l, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	port := l.Addr().(*net.TCPAddr).Port
	l.Close()
	line := strings.TrimSpace(j.recipe.runner + " " + text.ShellWord("./"+j.artifact))
	service, err := j.start(ctx, line, sandbox.Command{Env: []string{"PORT=" + strconv.Itoa(port)}, Ports: []int{port}}, nil)
	if err != nil {
		return err
	}
	patience, cancel := context.WithTimeout(ctx, servicePatience)
	defer cancel()
	problem := fmt.Sprintf("did not answer GET / on 127.0.0.1 at the port in $PORT within %v", servicePatience)
	for waiting := true; waiting; {
		if status := get(patience, service.Process, port); status > 0 && status < http.StatusInternalServerError {
			service.stop()
			j.log(fmt.Sprintf("The service answered GET / with %d.", status), "")
			return nil
		} else if status > 0 {
			problem = fmt.Sprintf("answered GET / with %d", status)
			break
		}
		select {
		case <-service.Gone():
			problem, waiting = fmt.Sprintf("exited with code %d before it answered on the port in $PORT", service.ExitCode()), false
		case <-patience.Done():
			waiting = false
		case <-time.After(50 * time.Millisecond):
		}
	}
	output := service.stop()
	return cmp.Or(ctx.Err(), flawf("service_failed", "The service (`%s`) %s.\n%s", line, problem, output))
}

// get gives the status of an answer to GET /, or zero.
func get(ctx context.Context, service *sandbox.Process, port int) int {
	conn := service.Dial(ctx, port)
	if conn == nil {
		return 0
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: 127.0.0.1:%d\r\nConnection: close\r\n\r\n", port)
	line, _ := bufio.NewReader(conn).ReadSlice('\n')
	var version string
	var status int
	_, _ = fmt.Sscanf(string(line), "HTTP/%s %d", &version, &status)
	return status
}
