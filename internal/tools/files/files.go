// Package files holds the tools that work on the files under a call's root.
package files

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// Tools returns the file tools. They act as if the hidden paths were not to be had.
func Tools(hidden []string) []tool.Tool {
	var w workspace
	for _, path := range hidden {
		if path == "" {
			continue
		}
		if path, err := filepath.Abs(path); err == nil {
			w.hidden = append(w.hidden, realPath(path))
		}
	}
	return []tool.Tool{tool.Func(readFileSpec, w.readFile), tool.Func(listDirSpec, w.listDir)}
}

type workspace struct{ hidden []string }

// realPath resolves the symbolic links in as much of the path as exists.
func realPath(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if dir := filepath.Dir(path); dir != path {
		return filepath.Join(realPath(dir), filepath.Base(path))
	}
	return path
}

func within(dir, path string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

func (w workspace) hides(path string) bool {
	for _, dir := range w.hidden {
		if within(dir, path) {
			return true
		}
	}
	return false
}

// open opens the call's root, and gives the model's path relative to it. The checks here give clear
// errors; os.Root is what confines.
func (w workspace) open(call *tool.Call, path string) (*os.Root, string, error) {
	full := path
	if !filepath.IsAbs(path) {
		full = filepath.Join(call.Root, path)
	}
	full = realPath(filepath.Clean(full))
	if !within(call.Root, full) {
		return nil, "", tool.Errorf(tool.PermissionDenied, "outside_workspace", "%q is outside the workspace %s; use a path inside it", path, call.Root)
	}
	if w.hides(full) {
		return nil, "", tool.Errorf(tool.PermissionDenied, "hidden_path", "%q is hidden from tools", path)
	}
	relative, err := filepath.Rel(call.Root, full)
	if err != nil {
		return nil, "", err
	}
	root, err := os.OpenRoot(call.Root)
	return root, relative, err
}

// explain words an error of the file system for the model.
func explain(path string, err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		return tool.Errorf(tool.ResourceNotFound, "not_found", "%q does not exist; list_dir shows what does", path)
	case errors.Is(err, fs.ErrPermission):
		return tool.Errorf(tool.PermissionDenied, "permission_denied", "%q may not be opened", path)
	default:
		return err
	}
}
