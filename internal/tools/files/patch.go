package files

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"slices"
	"strings"

	"golang.org/x/text/encoding"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// The most that one patch changes.
const (
	maxPatchedFiles = 500
	maxPatchedBytes = 32 << 20
)

var applyPatchSpec = tool.Spec{
	Name: "apply_patch",
	Description: `Edit files in the workspace. Send path, old_string and new_string, or as input a unified diff or:
*** Begin Patch
*** Add File: PATH
+each line
*** Update File: PATH
*** Move to: PATH (optional)
@@ a line above (optional)
 unchanged line
-old line
+new line
*** Delete File: PATH
*** End Patch`,
	Schema: []byte(`{"type":"object","properties":{
"input":{"type":"string","minLength":1,"description":"Keep three unchanged lines around a change."},
"path":{"type":"string","minLength":1,"maxLength":4096},
"old_string":{"type":"string","description":"Exact, and unique in the file."},
"new_string":{"type":"string"},
"replace_all":{"type":"boolean","default":false},
"encoding":{"type":"string","maxLength":40}},
"additionalProperties":false}`),
	Unlisted: []string{"encoding"},
	Default:  tool.Allow,
}

type applyPatchArgs struct {
	Input      string  `json:"input"`
	Path       string  `json:"path"`
	OldString  *string `json:"old_string"`
	NewString  *string `json:"new_string"`
	ReplaceAll bool    `json:"replace_all"`
	Encoding   string  `json:"encoding"`
}

func (a applyPatchArgs) validate() error {
	isPatch := a.Input != "" && a.Path == "" && a.OldString == nil && a.NewString == nil
	isReplacement := a.Input == "" && a.Path != "" && a.OldString != nil && a.NewString != nil
	if !isPatch && !isReplacement {
		return tool.Invalid("send either input, which holds a patch, or all of path, old_string and new_string")
	}
	return nil
}

// edits reads arguments that are valid.
func (a applyPatchArgs) edits() ([]*edit, error) {
	if a.Input == "" {
		return []*edit{{from: a.Path, to: a.Path, replacement: &replacement{*a.OldString, *a.NewString, a.ReplaceAll}}}, nil
	}
	edits, err := parsePatch(a.Input)
	if err != nil {
		return nil, err
	}
	if len(edits) > maxPatchedFiles {
		return nil, tool.Invalid("the patch names %d files and the limit is %d; split it", len(edits), maxPatchedFiles)
	}
	return edits, nil
}

// A draft is the files as a patch leaves them, before any is written.
type draft struct {
	tree
	changes  []*change
	read     int64
	encoding encoding.Encoding
	redact   func(string) string
}

func (w *workspace) applyPatch(ctx context.Context, call *tool.Call, a applyPatchArgs) (tool.Output, error) {
	w.writing.Lock()
	defer w.writing.Unlock()
	t := w.tree(call)
	if err := t.asPreviewed(call); err != nil {
		return tool.Output{}, err
	}
	changes, summary, err := t.patching(ctx, call, a)
	if err != nil {
		return tool.Output{}, err
	}
	return w.save(t, call, changes, "Applied the patch:\n"+strings.Join(summary, "\n"))
}

// patching gives the changes that a patch makes, and a line for each of its parts.
func (t tree) patching(ctx context.Context, call *tool.Call, a applyPatchArgs) (_ []*change, summary []string, _ error) {
	edits, err := a.edits()
	if err != nil {
		return nil, nil, err
	}
	d := draft{tree: t, redact: call.Secrets.Redact}
	if d.encoding, err = encodingNamed(a.Encoding); err != nil {
		return nil, nil, err
	}
	for _, e := range edits {
		line, err := d.edit(ctx, e)
		if err != nil {
			return nil, nil, err
		}
		summary = append(summary, line)
	}
	return slices.DeleteFunc(d.changes, func(c *change) bool { return c.old == nil && !c.exists }), summary, nil
}

// file gives the change for where a path leads or, with itself set, for a link that the path names.
func (d *draft) file(path string, itself bool) (*change, error) {
	resolved, err := d.locate(path, sandbox.Writable)
	if itself && !strings.ContainsRune(path, 0) && (err == nil || !sandbox.Within(d.root, resolved)) {
		resolved = d.unfollowed(path)
		err = d.check(path, resolved, sandbox.Writable)
	}
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(d.changes, func(c *change) bool { return c.resolved == resolved }); i >= 0 {
		return d.changes[i], nil
	}
	c, err := d.change(path, resolved)
	if err != nil {
		return nil, err
	}
	if c.old != nil && (c.old.IsDir() || !itself) {
		if err := regular(path, c.old); err != nil {
			return nil, err
		}
	}
	c.encoding, c.patched, d.changes = d.encoding, c.exists, append(d.changes, c)
	return c, nil
}

func (d *draft) document(c *change) (*document, error) {
	if c.content == nil {
		f, info, err := d.openFile(c.path, c.resolved)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		if d.read += info.Size(); d.read > maxPatchedBytes {
			return nil, tool.Invalid("%q has %d bytes, and the files of one patch may have %d MiB in all; use exec_command", c.path, info.Size(), maxPatchedBytes>>20)
		}
		if c.content, err = io.ReadAll(io.LimitReader(f, 2*maxPatchedBytes)); err != nil {
			return nil, explain(c.path, err)
		}
	}
	return parseDocument(c.path, c.content, c.encoding)
}

// edit applies one file's part to the draft, and gives its line of the summary.
func (d *draft) edit(ctx context.Context, e *edit) (string, error) {
	if e.either {
		if resolved, err := d.locate(e.to, sandbox.Writable); err == nil {
			if _, err := d.lstat(resolved); err == nil {
				e.from = e.to
			}
		}
		e.to = e.from
	}
	if e.from == "" {
		c, err := d.vacant(e.to)
		if err != nil {
			return "", err
		}
		c.exists, c.content = true, []byte{}
		_, err = d.rewrite(ctx, c, e)
		return "A " + e.to, err
	}
	same := false
	c, err := d.file(e.from, e.to == "" && len(e.hunks) == 0)
	switch {
	case err != nil:
		return "", err
	case !c.exists:
		return "", d.explainAt(e.from, c.resolved, fs.ErrNotExist)
	case e.to != "" || len(e.hunks) > 0:
		if same, err = d.rewrite(ctx, c, e); err != nil {
			return "", err
		}
	}
	if e.to == "" && len(e.hunks) > 0 && len(c.content) > len("\uFEFF") {
		return "", tool.Answerf(tool.InvalidParameters, tool.CodePatchMismatch, "%q has more lines than the patch deletes, so nothing was changed", e.from)
	}
	if e.to != "" && sandbox.RealPath(d.absolute(e.to)) == c.resolved {
		if same {
			return "M " + e.from + " (its text is as it was; to change line endings, use exec_command)", nil
		}
		return "M " + e.from, nil
	}
	if d.unfollowed(e.from) != c.resolved {
		return "", tool.Invalid("%q is a symbolic link; use exec_command to move or delete it", e.from)
	}
	c.exists, c.patched = false, false
	if e.to == "" {
		return "D " + e.from, nil
	}
	to, err := d.vacant(e.to)
	if err != nil {
		return "", err
	}
	to.exists, to.content, to.executable = true, c.content, c.executable
	to.like, to.attributes = c.like, c.attributes
	return "R " + e.from + " -> " + e.to, nil
}

func (d *draft) vacant(path string) (*change, error) {
	c, err := d.file(path, false)
	if err == nil && c.exists {
		err = tool.Answerf(tool.InvalidParameters, tool.CodeAlreadyExists, "%q already exists, so nothing was changed. Update it, delete it earlier in the patch, or use write_file", path)
	}
	return c, err
}

// rewrite applies an edit's hunks, and reports whether they left the text as it was.
func (d *draft) rewrite(ctx context.Context, c *change, e *edit) (same bool, _ error) {
	if e.executable != nil {
		c.executable = e.executable
	}
	doc, err := d.document(c)
	if len(e.hunks) == 0 && e.replacement == nil && c.content != nil {
		return false, nil // A binary file can be moved.
	}
	switch {
	case err != nil:
	case e.replacement != nil:
		err = doc.replace(ctx, c.path, *e.replacement, d.redact)
	default:
		err = doc.apply(ctx, c.path, e.hunks, d.redact)
	}
	before := c.content
	if err == nil {
		c.content, err = doc.bytes(c.path)
	}
	return bytes.Equal(before, c.content), err
}
