package files

import (
	"bytes"
	"io"
	"path/filepath"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/toolsidecar/toolsidecar/internal/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// ReadAll reads a whole text file for another tool, by the same rules as read_file. granted is asked
// about the path relative to root, after links are followed.
func ReadAll(box *sandbox.Sandbox, root, path string, limit int64, granted func(relative string) bool) (string, error) {
	t := tree{root, box.View(root)}
	resolved, err := t.resolve(path, sandbox.ReadOnly)
	if err != nil {
		return "", err
	}
	if relative, err := filepath.Rel(root, resolved); err != nil || !granted(relative) {
		return "", tool.Answerf(tool.PermissionDenied, "not_granted", "%q is not among the paths that were granted", path)
	}
	f, info, err := t.openFile(path, resolved)
	if err != nil {
		return "", err
	}
	defer f.Close()
	if info.Size() > limit {
		return "", tool.Invalid("%q is over the limit of %d MiB", path, limit>>20)
	}
	content, err := io.ReadAll(transform.NewReader(io.LimitReader(f, limit), unicode.BOMOverride(encoding.Nop.NewDecoder())))
	switch {
	case err != nil:
	case bytes.IndexByte(content[:min(len(content), sniffedBytes)], 0) >= 0:
		return "", tool.Invalid("%q is a binary file of %d bytes, not text", path, info.Size())
	case isLegacy(content):
		content, err = charmap.Windows1252.NewDecoder().Bytes(content)
	}
	return string(content), err
}
