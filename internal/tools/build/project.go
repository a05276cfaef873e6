package build

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// The most that is copied of a project, and that is read of one of its text files.
const (
	maxCopiedFiles = 50_000
	maxCopiedBytes = 1 << 30
	maxSourceBytes = 1 << 20
)

var (
	// caches are the folders that a build makes again, and dependencies those that it fetches again.
	caches       = []string{".git", "__pycache__", ".pytest_cache", ".venv"}
	dependencies = []string{"node_modules", ".deps"}
)

func isCache(path string) bool {
	return path == "target" || slices.Contains(caches, filepath.Base(path))
}

// isDerived also knows a virtualenv, whatever its name.
func isDerived(root *os.Root, path string) bool {
	return isCache(path) || slices.Contains(dependencies, filepath.Base(path)) || isFile(root, path+"/pyvenv.cfg")
}

// readFile reads a plain file of at most limit bytes, and gives nil for anything else.
func readFile(root *os.Root, name string, limit int64) []byte {
	f, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > limit {
		return nil
	}
	data, _ := io.ReadAll(io.LimitReader(f, limit))
	return data
}

// readText is readFile for a source file or manifest, decoded as its BOM says.
func readText(root *os.Root, name string) string {
	data := text.DecodeBOM(readFile(root, name, maxSourceBytes))
	return string(data)
}

func isFile(root *os.Root, name string) bool {
	info, err := root.Stat(name)
	return err == nil && info.Mode().IsRegular()
}

// ownFiles lists a project's files, the shallowest first.
func ownFiles(root *os.Root) (names []string) {
	_ = fs.WalkDir(root.FS(), ".", func(path string, entry fs.DirEntry, _ error) error {
		switch {
		case path == ".":
		case len(names) == maxCopiedFiles:
			return fs.SkipAll
		case entry.IsDir() && (isDerived(root, path) || path == "dist" || path == "vendor" || strings.HasPrefix(entry.Name(), ".")):
			return fs.SkipDir
		case entry.Type().IsRegular():
			names = append(names, path)
		}
		return nil
	})
	slices.SortStableFunc(names, func(a, b string) int { return strings.Count(a, "/") - strings.Count(b, "/") })
	return names
}

func isTest(name string) bool {
	stem := strings.TrimSuffix(filepath.Base(name), filepath.Ext(name))
	return stem == "test" || stem == "tests" || stem == "conftest" || strings.HasPrefix(stem, "test_") || strings.HasPrefix(name, "test/") || strings.HasPrefix(name, "tests/") ||
		slices.ContainsFunc([]string{"_test", ".test", ".spec"}, func(suffix string) bool { return strings.HasSuffix(stem, suffix) })
}

// isAside reports whether a file serves the project's development, and so is not what it makes.
func isAside(name string) bool {
	top, _, nested := strings.Cut(name, "/")
	return nested && slices.Contains([]string{"doc", "docs", "example", "examples", "_examples", "testdata"}, top) ||
		name == "setup.py" || name == "noxfile.py" || !nested && tool.MatchAny([]string{"*.config.*js", "*.config.*ts"}, name)
}

// examine finds a source_dir, and reads from its files what it is.
func (b *Builder) examine(call *tool.Call, path string, language Language) (dir string, need requirement, err error) {
	if dir = path; !filepath.IsAbs(dir) {
		dir = call.Root + "/" + dir
	}
	if dir = sandbox.RealPath(dir); b.o.Sandbox.View(call.Root).Access(dir) < sandbox.ReadOnly {
		return "", need, tool.Answerf(tool.PermissionDenied, tool.CodeOutsideWorkspace, "source_dir %q is outside the workspace %s, or hidden", path, call.Root)
	}
	root, err := openWithin(call.Root, dir)
	if err != nil {
		return "", need, tool.Answerf(tool.ResourceNotFound, tool.CodeNotFound, "source_dir %q is not a folder; list_dir shows those that exist", path)
	}
	defer root.Close()
	names := ownFiles(root)
	has := func(pattern string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return tool.Match(pattern, name) })
	}
	holds := func(pattern, text string) bool {
		return slices.ContainsFunc(names, func(name string) bool {
			if !tool.Match(pattern, name) || isTest(name) || isAside(name) {
				return false
			}
			source := readText(root, name)
			return strings.Contains(source, text) && !strings.Contains(source, "//go:build ignore")
		})
	}
	need = requirement{Name: filepath.Base(dir), Description: prose("The project in " + path + "."), Language: language, Type: Library}
	for _, sign := range []struct {
		pattern  string
		language Language
	}{{"Cargo.toml", Rust}, {"go.mod", Go}, {"tsconfig.json", TypeScript}, {"package.json", JavaScript}, {"*.py", Python}, {"*.sh", Bash}} {
		if need.Language == "" && has(sign.pattern) {
			need.Language = sign.language
		}
	}
	switch l := need.Language; {
	case l == "":
		return "", need, tool.Invalid("source_dir %q has no Cargo.toml, go.mod, package.json, Python or shell file; name the project's own folder", path)
	case l == Go && holds("*.go", "//go:wasmexport"), l == Rust && holds("Cargo.toml", "cdylib") && (has("*.wit") || has("*capabilities.json")):
		need.Type = WASMTool
	case l == Go && holds("*.go", "package main"), l == Rust && (has("src/main.rs") || has("src/bin/*") || holds("Cargo.toml", "[[bin]]")),
		(l == JavaScript || l == TypeScript) && holds("package.json", `"bin"`):
		need.Type = CLIBinary
	case l == Bash, l == Python && (has("main.py") || holds("*.py", "__main__")):
		need.Type = Script
	}
	return dir, need, nil
}

func openWithin(parent, dir string) (*os.Root, error) {
	root, err := os.OpenRoot(parent)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	if !isFolder(dir) { // Opening a named pipe would wait.
		return nil, syscall.ENOTDIR
	}
	return root.OpenRoot("." + dir[len(parent):])
}

func (j *job) copySource(ctx context.Context) error {
	from, err := openWithin(j.call.Root, j.source)
	if err != nil {
		return err
	}
	defer from.Close()
	view := j.o.Sandbox.View(j.call.Root)
	return copyTree(ctx, from, j.root, func(path string) bool {
		full := filepath.Join(j.source, path)
		return isDerived(from, path) || full == j.o.BuildDir || full == j.o.OutputDir || view.Access(full) == sandbox.Hidden
	})
}

// copyTree copies folders, plain files, and links as links.
func copyTree(ctx context.Context, from, to *os.Root, skip func(path string) bool) error {
	files, room := 0, int64(maxCopiedBytes)
	return fs.WalkDir(from.FS(), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == "." || ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		}
		if skip(path) {
			if entry.IsDir() {
				return fs.SkipDir
			}
			return nil
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		if files, room = files+1, room-info.Size(); files > maxCopiedFiles || room < 0 {
			return tool.Answerf(tool.ResourceExhausted, tool.CodeProjectTooLarge, "the project has more than %d files or %d GiB", maxCopiedFiles, maxCopiedBytes>>30)
		}
		switch {
		case info.IsDir():
			return to.MkdirAll(path, 0o755)
		case info.Mode().IsRegular():
			return copyFile(from, to, path, path, info)
		case info.Mode()&fs.ModeSymlink != 0:
			target, err := from.Readlink(path)
			if err != nil {
				return err
			}
			return to.Symlink(target, path)
		}
		return nil
	})
}

func copyFile(from, to *os.Root, name, newName string, info fs.FileInfo) error {
	source, err := from.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer source.Close()
	if opened, err := source.Stat(); err != nil || !os.SameFile(info, opened) {
		return fmt.Errorf("%s was replaced while it was copied", name)
	}
	target, err := to.OpenFile(newName, os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode().Perm()|0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, io.LimitReader(source, info.Size()))
	return cmp.Or(err, target.Close())
}
