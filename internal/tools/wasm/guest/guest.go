// Package guest holds what the author of a WASM tool needs: the WIT file, and projects in Go and Rust
// with bindings for it.
package guest

import (
	"embed"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// WIT is the interface between the sidecar and a tool. Its comments document each function.
//
//go:embed tool.wit
var WIT string

// CapabilitiesExample shows each key of a capabilities file.
const CapabilitiesExample = `{
  "http": {"allowed_endpoints": [{"host": "api.example.com", "path_prefix": "/v1/", "methods": ["GET"]}]},
  "workspace": {"allowed_prefixes": ["docs/"]},
  "secrets": {"allowed": ["EXAMPLE_TOKEN"]},
  "tool_invoke": {"aliases": {"list": "list_dir"}}
}`

//go:embed _go _rust
var projects embed.FS

// A Project is a tool that builds as it is and answers "not implemented". Its bindings also compile
// for the machine itself, where every capability is refused, so that plain unit tests run.
type Project struct {
	dir string
	// Entry is the file to edit. Bindings is the file that shows the host functions in this language.
	Entry, Bindings string
	// Build is a shell command that, in the project's folder, writes Artifact.
	Build, Artifact string
}

// The projects. Go's has no dependency; Rust's has serde and serde_json.
var (
	Go = Project{
		dir: "_go", Entry: "tool.go", Bindings: "sidecar/sidecar.go",
		Build: "GOOS=wasip1 GOARCH=wasm go build -buildmode=c-shared -buildvcs=false -o tool.wasm .", Artifact: "tool.wasm",
	}
	Rust = Project{
		dir: "_rust", Entry: "src/lib.rs", Bindings: "src/sidecar.rs",
		Build: "cargo build --release --target wasm32-unknown-unknown", Artifact: "target/wasm32-unknown-unknown/release/tool.wasm",
	}
)

// Write writes the project's files into a folder, over any that are there.
func (p Project) Write(dir string) error {
	for name, content := range p.Files() {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(content), 0o666); err != nil {
			return err
		}
	}
	return nil
}

// Files gives the project's files by their paths.
func (p Project) Files() map[string]string {
	files := map[string]string{"wit/tool.wit": WIT, "capabilities.json": "{}\n"}
	// Embedded files cannot fail to be read.
	_ = fs.WalkDir(projects, p.dir, func(path string, entry fs.DirEntry, _ error) error {
		if !entry.IsDir() {
			content, _ := projects.ReadFile(path)
			// A go.mod under its own name would take its folder out of this module.
			files[strings.TrimSuffix(strings.TrimPrefix(path, p.dir+"/"), ".txt")] = string(content)
		}
		return nil
	})
	return files
}

// The description and the schema that both projects start with.
const (
	PlaceholderDescription = "Say what this tool does."
	PlaceholderSchema      = `{"type": "object", "properties": {"input": {"type": "string"}}, "additionalProperties": false}`
)
