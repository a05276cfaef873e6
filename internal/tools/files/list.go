package files

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/format/gitignore"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

const maxEntries = 5000

var listDirSpec = tool.Spec{
	Name:        "list_dir",
	Description: "List a folder of the workspace.",
	Schema: []byte(`{"type":"object","properties":{
"path":{"type":"string","maxLength":4096,"default":"."},
"depth":{"type":"integer","minimum":1,"maximum":20,"default":1},
"include_ignored":{"type":"boolean","default":false,"description":"Enter folders that git ignores."}},
"additionalProperties":false}`),
	ReadOnly: true,
	Default:  tool.Allow,
}

type listDirArgs struct {
	Path           string `json:"path"`
	Depth          int    `json:"depth"`
	IncludeIgnored bool   `json:"include_ignored"`
}

func (w *workspace) listDir(ctx context.Context, call *tool.Call, a listDirArgs) (tool.Output, error) {
	t := w.tree(call)
	top, err := t.locate(a.Path, sandbox.ReadOnly)
	if err == nil {
		err = t.wasJudged(a.Path, top)
	}
	if err != nil {
		return tool.Output{}, err
	}
	if info, err := t.lstat(top); err == nil && info.Mode().IsRegular() {
		return tool.Output{}, tool.Invalid("%q is a file; use read_file", a.Path)
	}
	dir, err := t.openFolder(top)
	if err != nil {
		return tool.Output{}, t.explainAt(a.Path, top, err)
	}
	defer dir.Close()
	l := listing{tree: t, top: top, includeIgnored: a.IncludeIgnored}
	if err := l.add(ctx, dir, "", max(a.Depth, 1), t.ignoreRules(top)); err != nil {
		return tool.Output{}, cmp.Or(ctx.Err(), explain(a.Path, err))
	}
	if len(l.lines) > maxEntries {
		l.lines[maxEntries] = fmt.Sprintf("[Stopped at %d entries. List a subfolder, or use a smaller depth.]", maxEntries)
	}
	if l.skipped {
		l.lines = append(l.lines, "[Ignored folders are shown without their contents. List one by its path, or set include_ignored.]")
	}
	return tool.Output{Text: cmp.Or(strings.Join(l.lines, "\n"), "[The folder is empty.]")}, nil
}

type listing struct {
	tree
	includeIgnored bool
	// skipped says that an ignored folder was not entered.
	skipped bool
	top     string
	lines   []string
}

// add lists a folder, and stops one entry past the limit.
func (l *listing) add(ctx context.Context, dir *os.Root, prefix string, depth int, rules []gitignore.Pattern) error {
	if depth > 1 {
		rules = slices.Concat(rules, l.readIgnore(filepath.Join(l.top, prefix), ".gitignore"))
	}
	entries, err := fs.ReadDir(dir.FS(), ".")
	for _, entry := range entries {
		name := prefix + entry.Name()
		switch {
		case len(l.lines) > maxEntries || ctx.Err() != nil:
			return ctx.Err()
		case l.view.Access(filepath.Join(l.top, name)) == sandbox.Hidden:
			continue
		case entry.IsDir():
			name += "/"
		}
		l.lines = append(l.lines, text.VisibleLine(name))
		if !entry.IsDir() || depth == 1 || entry.Name() == ".git" {
			continue
		}
		if !l.includeIgnored && ignores(rules, filepath.Join(l.top, name), true) {
			l.skipped = true
			continue
		}
		if below, err := openBelow(dir, entry.Name()); err == nil {
			_ = l.add(ctx, below, name, depth-1, rules) // A folder that cannot be read is listed without its files.
			below.Close()
		}
	}
	return cmp.Or(err, ctx.Err())
}
