package files

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/text"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const maxEntries = 5000

var listDirSpec = tool.Spec{
	Name:        "list_dir",
	Description: "List the files in a folder of the workspace. Folders end in a slash.",
	Schema: []byte(`{"type":"object","properties":{
"path":{"type":"string","maxLength":4096,"default":".","description":"Relative to the workspace, or absolute inside it."},
"depth":{"type":"integer","minimum":1,"maximum":20,"default":1,"description":"How many levels to list."}},
"additionalProperties":false}`),
	ReadOnly: true,
	Default:  tool.Allow,
}

type listDirArgs struct {
	Path  string `json:"path"`
	Depth int    `json:"depth"`
}

func (w workspace) listDir(ctx context.Context, call *tool.Call, a listDirArgs) (tool.Output, error) {
	root, top, err := w.open(call, a.Path)
	if err != nil {
		return tool.Output{}, err
	}
	defer root.Close()
	var lines []string
	err = fs.WalkDir(root.FS(), top, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case path == top && err != nil:
			return explain(a.Path, err)
		case path == top && !entry.IsDir():
			return tool.Invalid("%q is a file; use read_file", a.Path)
		case path == top || err != nil:
			return ctx.Err()
		case len(lines) == maxEntries:
			lines = append(lines, fmt.Sprintf("[Stopped at %d entries. List a subfolder, or use a smaller depth.]", maxEntries))
			return fs.SkipAll
		}
		name, _ := filepath.Rel(top, path)
		hidden, line := w.hides(filepath.Join(call.Root, path)), text.VisibleLine(name)
		if entry.IsDir() {
			line += "/"
		}
		if !hidden {
			lines = append(lines, line)
		}
		if entry.IsDir() && (hidden || entry.Name() == ".git" || strings.Count(name, "/")+1 >= a.Depth) {
			return fs.SkipDir
		}
		return ctx.Err()
	})
	if err != nil {
		return tool.Output{}, err
	}
	return tool.Output{Text: cmp.Or(strings.Join(lines, "\n"), "[The folder is empty.]")}, nil
}
