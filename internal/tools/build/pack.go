package build

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// pack makes the artifact ready to use, and copies it to output_dir.
func (j *job) pack(ctx context.Context) error {
	j.enter(packaging, "The artifact is "+j.result.GetArtifactPath()+".")
	if j.need.Type != Library && strings.HasPrefix(readText(j.root, j.artifact), "#!") {
		_ = j.root.Chmod(j.artifact, 0o755) // It still runs through its interpreter.
	}
	j.setRunCommand(j.dir, j.artifact)
	if j.o.OutputDir == "" {
		return nil
	}
	dir := filepath.Join(j.o.OutputDir, j.record.ID)
	if j.Repair != nil && sandbox.RealPath(dir) == dir {
		_ = sandbox.RemoveAll(dir) // The copy fails on what is left.
	}
	to, err := makeFolder(dir)
	if err != nil {
		return fmt.Errorf("builder.output_dir: %w", err)
	}
	defer to.Close()
	name := j.artifact
	switch {
	case j.need.Type == WASMTool:
		name = j.need.Name + ".wasm"
		err = cmp.Or(to.WriteFile(name, j.module, 0o644), to.WriteFile(j.need.Name+".capabilities.json", []byte(j.capabilities), 0o644))
	case j.recipe.runner == "" && j.need.Type != Library:
		var info fs.FileInfo
		if info, err = j.root.Stat(name); err == nil {
			name = filepath.Base(name)
			err = copyFile(j.root, to, j.artifact, name, info)
		}
	default:
		err = copyTree(ctx, j.root, to, isCache)
	}
	if err != nil {
		return fmt.Errorf("builder.output_dir: %w", err)
	}
	j.result.ArtifactPath = filepath.Join(dir, name)
	j.setRunCommand(dir, name)
	j.log("Copied to "+j.result.GetArtifactPath()+".", "")
	return nil
}

func (j *job) setRunCommand(dir, artifact string) {
	switch j.need.Type {
	case CLIBinary, Script:
		j.result.RunCommand = j.runCommand(dir, artifact)
	case WebService:
		j.result.RunCommand = `PORT="${PORT:-8080}" ` + j.runCommand(dir, artifact)
		if !j.record.Scaffolded { // The caller's project may find its files by relative paths.
			j.result.RunCommand = "cd " + text.ShellWord(dir) + " && " + j.result.GetRunCommand()
		}
	case WASMTool, Library:
	}
}
