package wasm_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/app/daemon"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tools/wasm/guest"
)

// sharedCache spares each test from compiling the same guests again.
var sharedCache string

func TestMain(m *testing.M) {
	var err error
	if sharedCache, err = os.MkdirTemp("", "wasm-cache"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(sharedCache)
	m.Run()
}

func start(t testing.TB, options ...st.Option) *st.Sidecar {
	t.Helper()
	return st.Start(t, append(options, st.With(func(o *daemon.Options) {
		st.Must(t, os.Symlink(sharedCache, filepath.Join(o.StateDir, "cache")))
	}))...)
}

func install(t testing.TB, s *st.Sidecar, name string, module []byte, capabilities string) *pb.InstallToolResponse {
	t.Helper()
	response, err := s.Operator.InstallTool(t.Context(), &pb.InstallToolRequest{Name: name, Wasm: module, CapabilitiesJson: capabilities})
	st.Must(t, err)
	return response
}

func read(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	st.Must(t, err)
	return data
}

func write(t testing.TB, path string, content []byte) {
	t.Helper()
	st.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	st.Must(t, os.WriteFile(path, content, 0o600))
}

var built = struct {
	sync.Mutex
	files map[string][]byte
}{files: map[string][]byte{}}

// build runs a command on a project, once for each test process, and returns what it wrote. The folder
// stays under bin/, where the toolchain finds its dependencies built the next time.
func build(t testing.TB, name string, files map[string]string, command, artifact string) []byte {
	t.Helper()
	built.Lock()
	defer built.Unlock()
	if built.files[name] != nil {
		return built.files[name]
	}
	base := filepath.Join(st.Root(), "bin", "test", "wasm")
	dir := filepath.Join(base, name)
	for path, content := range files {
		write(t, filepath.Join(dir, path), []byte(content))
	}
	cmd := exec.CommandContext(t.Context(), "sh", "-c", command)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOWORK=off", "GOFLAGS=")
	if strings.Contains(command, "cargo") {
		cmd.Env = append(cmd.Env, "PATH="+st.RustPath(t), "CARGO_TARGET_DIR="+filepath.Join(base, "target"))
		dir = base
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", command, err, out)
	}
	built.files[name] = read(t, filepath.Join(dir, artifact))
	return built.files[name]
}

func goProbe(t testing.TB) []byte {
	files := guest.Go.Files()
	files[guest.Go.Entry] = string(read(t, "testdata/probe-go/tool.go"))
	return build(t, "go", files, guest.Go.Build, guest.Go.Artifact)
}

// bindgenProbe builds the Rust probe with wit-bindgen, for a WIT file.
func bindgenProbe(t testing.TB, feature, wit string) []byte {
	files := map[string]string{"wit/tool.wit": wit}
	for _, path := range []string{"Cargo.toml", "Cargo.lock", "src/lib.rs"} {
		files[path] = string(read(t, "testdata/probe-rust/"+path))
	}
	return build(t, "bindgen-"+feature, files, guest.Rust.Build+" --locked --features '"+feature+"'", "target/wasm32-unknown-unknown/release/probe.wasm")
}

func rustProbe(t testing.TB) []byte { return bindgenProbe(t, "", guest.WIT) }

// component wraps a module that wit-bindgen has put its world into.
func component(t testing.TB, name string, core []byte) []byte {
	return build(t, name, map[string]string{"core.wasm": string(core)}, fmt.Sprintf("'%s' new core.wasm -o tool.wasm", st.Program(t, "jco")), "tool.wasm")
}

// scaffoldProbe is the Rust probe on the bindings that `sidecar wasm new` writes.
func scaffoldProbe(t testing.TB) []byte {
	files := guest.Rust.Files()
	files[guest.Rust.Entry] = string(read(t, "testdata/probe-rust/scaffold.rs"))
	return build(t, "scaffold", files, guest.Rust.Build, guest.Rust.Artifact)
}

const ourPackage = "toolsidecar:sandbox@0.1.0"

var probes = map[string]func(testing.TB) []byte{
	"go":             goProbe,
	"rust scaffold":  scaffoldProbe,
	"rust core":      rustProbe,
	"rust component": func(t testing.TB) []byte { return component(t, "component", rustProbe(t)) },
	"near 0.3.0": func(t testing.TB) []byte {
		return component(t, "near-component", bindgenProbe(t, "near", strings.Replace(guest.WIT, ourPackage, "near:agent@0.3.0", 1)))
	},
	"near unversioned": func(t testing.TB) []byte {
		return bindgenProbe(t, "near-old", strings.NewReplacer(ourPackage, "near:agent", "timeout-ms: option<u32>,", "").Replace(guest.WIT))
	},
}
