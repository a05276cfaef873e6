package files

import (
	"io"
	"path/filepath"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// ReadAll reads a whole text file for another tool, by the same rules as read_file. granted is asked
// about the path relative to root, after links are followed.
func ReadAll(box *sandbox.Sandbox, root, path string, limit int64, granted func(relative string) bool) (string, error) {
	t := tree{root: root, view: box.View(root)}
	resolved, err := t.locate(path, sandbox.ReadOnly)
	if err != nil {
		return "", err
	}
	if relative, err := filepath.Rel(root, resolved); err != nil || !granted(relative) {
		return "", tool.Answerf(tool.PermissionDenied, tool.CodeNotGranted, "%q is not among the paths that were granted", path)
	}
	f, info, err := t.openFile(path, resolved)
	if err != nil {
		return "", err
	}
	defer f.Close()
	if info.Size() > limit {
		return "", tool.Invalid("%q is over the limit of %d MiB", path, limit>>20)
	}
	return readText(io.LimitReader(f, limit), path, info.Size(), nil, io.ReadAll)
}
