package files

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"golang.org/x/text/encoding"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

var writeFileSpec = tool.Spec{
	Name:        "write_file",
	Description: "Create or replace a whole file in the workspace. To change a part, use apply_patch.",
	Schema: []byte(`{"type":"object","properties":{
"path":{"type":"string","minLength":1,"maxLength":4096},
"content":{"type":"string"},
"encoding":{"type":"string","maxLength":40}},
"required":["path","content"],"additionalProperties":false}`),
	Unlisted:   []string{"encoding"},
	Idempotent: true,
	Default:    tool.Allow,
}

type writeFileArgs struct {
	Path     string `json:"path"`
	Content  string `json:"content"`
	Encoding string `json:"encoding"`
}

func (w *workspace) writeFile(_ context.Context, call *tool.Call, a writeFileArgs) (tool.Output, error) {
	w.writing.Lock()
	defer w.writing.Unlock()
	t := w.tree(call)
	if err := t.asPreviewed(call); err != nil {
		return tool.Output{}, err
	}
	c, err := t.replacing(a)
	if err != nil {
		return tool.Output{}, err
	}
	verb := "Created"
	if c.old != nil {
		verb = "Replaced"
	}
	return w.save(t, call, []*change{c}, fmt.Sprintf("%s %s (%d bytes).", verb, a.Path, len(c.content)))
}

// replacing gives the change that a write makes.
func (t tree) replacing(a writeFileArgs) (*change, error) {
	resolved, err := t.locate(a.Path, sandbox.Writable)
	if err != nil {
		return nil, err
	}
	if strings.HasSuffix(a.Path, "/") {
		return nil, tool.Invalid("%q names a folder; give the file's name too", a.Path)
	}
	c, err := t.change(a.Path, resolved)
	if err == nil && c.old != nil {
		err = regular(a.Path, c.old)
	}
	if err != nil {
		return nil, err
	}
	if c.encoding, err = encodingNamed(a.Encoding); err != nil {
		return nil, err
	}
	old, _ := t.before(c) // One that cannot be read has no form to keep.
	c.content, err = inFormOf(old, a, c.encoding)
	c.exists = true
	return c, err
}

// inFormOf saves the new content as the old was saved: with its BOM, encoding and line endings. An encoding that the
// call names wins, and so do carriage returns that the content spells out.
func inFormOf(old []byte, a writeFileArgs, named encoding.Encoding) ([]byte, error) {
	saved := encodingOf(old, named)
	d, err := parseDocument(a.Path, old, named)
	switch {
	case err != nil && saved == nil && !utf8.Valid(old) && bytes.IndexByte(old, 0) < 0:
		return nil, err
	case err != nil:
		d = &document{encoding: cmp.Or(named, encoding.Nop)}
	case named != nil && named != saved:
		d.encoding, d.bom = named, ""
	}
	content, marked := strings.CutPrefix(a.Content, utf8BOM)
	if marked || strings.HasPrefix(strings.ToLower(a.Encoding), "utf-16") && (len(old) == 0 || named != saved) {
		d.bom = utf8BOM
	}
	if d.newline == "\r\n" && !strings.Contains(content, "\r") {
		content = strings.ReplaceAll(content, "\n", "\r\n")
	}
	return d.encode(a.Path, content)
}

// A change is what one path is to become.
type change struct {
	// path is the model's name for resolved.
	path, resolved string
	// old is what is there now, if anything. like lends the new file its mode and owner.
	old, like fs.FileInfo
	exists    bool
	content   []byte
	// patched says that the content was made from the old one, and so keeps what others have changed there.
	patched bool
	// executable, if set, overrides that part of the mode.
	executable *bool
	// attributes are the extended ones of like.
	attributes map[string][]byte
	// encoding is the one that the call names, or nil.
	encoding encoding.Encoding
}

func (t tree) change(path, resolved string) (*change, error) {
	if err := t.wasJudged(path, resolved); err != nil {
		return nil, err
	}
	info, err := t.lstat(resolved)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, explain(path, err)
	}
	return &change{path: path, resolved: resolved, old: info, like: info, attributes: attributesOf(resolved), exists: info != nil}, nil
}

// save makes the changes, unless one would destroy something, and gives the result with this text.
func (w *workspace) save(t tree, call *tool.Call, changes []*change, text string) (tool.Output, error) {
	var paths, notes []string
	var known []*change
	if err := t.keepsSecrets(changes, call.Secrets); err != nil {
		return tool.Output{}, err
	}
	for _, c := range changes {
		stale := w.isStale(t, call, c)
		if err := t.harmless(c, stale); err != nil {
			return tool.Output{}, err
		}
		if c.old != nil && c.exists && c.old.Sys().(*syscall.Stat_t).Nlink > 1 {
			notes = append(notes, c.path+" had other hard links. They are now separate files, and keep the old content.")
		}
		// A patch does not show the session what others have changed in the file.
		if paths = append(paths, c.resolved); !stale {
			known = append(known, c)
		}
	}
	report, err := w.History.Edit(call, paths, func() error { return t.commit(changes, w.PatchFile) })
	if err != nil {
		return tool.Output{Changed: report.Changed}, err
	}
	for _, c := range known {
		w.noteWritten(call, c)
	}
	for _, note := range append(notes, report.Notes...) {
		text += "\n[" + note + "]"
	}
	return tool.Output{Text: text, Changed: report.Changed}, nil
}

// harmless refuses to replace a stale file, to change one that is marked read-only, or to garble one.
func (t tree) harmless(c *change, stale bool) error {
	if c.old == nil || !c.exists || !c.old.Mode().IsRegular() {
		return nil
	}
	if c.old.Mode()&0o200 == 0 {
		return tool.Answerf(tool.PermissionDenied, tool.CodePermissionDenied,
			"%q is read-only (mode %o), so nothing was changed. If it is meant to change, run chmod u+w on it first", c.path, c.old.Mode().Perm())
	}
	blind := stale && !c.patched
	if !blind && c.encoding == nil {
		return nil
	}
	old, known := t.before(c)
	if blind && (!known || !bytes.Equal(old, c.content)) {
		return tool.Answerf(tool.InvalidParameters, tool.CodeFileChanged,
			"%q has changed since you last read or wrote it, so nothing was written. Read it again, and keep those changes", c.path)
	}
	return c.garbles(old)
}

// keepsSecrets refuses changes that take a secret out of a file and put the mask in its place, there or in another.
func (t tree) keepsSecrets(changes []*change, secrets tool.Secrets) error {
	asText := func(c *change, content []byte) string {
		text, _ := readText(bytes.NewReader(content), c.path, 0, cmp.Or(c.encoding, encoding.Nop), io.ReadAll) // A binary file has none.
		return text
	}
	masks := func(text string) int { return strings.Count(text, secret.Mask) }
	if !slices.ContainsFunc(changes, func(c *change) bool { return c.exists && masks(asText(c, c.content)) > 0 }) {
		return nil
	}
	secretsIn := func(text string) int { return masks(secrets.Redact(text)) - masks(text) }
	moreMasks, lostSecrets, loser := 0, 0, ""
	for _, c := range changes {
		var before, after string
		known := true
		if c.exists {
			after = asText(c, c.content)
		}
		if c.old != nil && c.old.Mode().IsRegular() {
			var old []byte
			old, known = t.before(c)
			before = asText(c, old)
		}
		lost := secretsIn(before) - secretsIn(after)
		if !known && masks(after) > 0 {
			lost = 1
		}
		if lost > 0 {
			loser = c.path
		}
		moreMasks, lostSecrets = moreMasks+masks(after)-masks(before), lostSecrets+lost
	}
	if moreMasks > 0 && lostSecrets > 0 {
		return tool.Answerf(tool.InvalidParameters, tool.CodeRedactedValue, "%s only stands for a secret that %q holds, and writing it would destroy that, so nothing was changed. "+
			"Edit the file with apply_patch, and leave the lines that show %s out of the edit", secret.Mask, loser, secret.Mask)
	}
	return nil
}
