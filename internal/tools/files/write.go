package files

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

var writeFileSpec = tool.Spec{
	Name:        "write_file",
	Description: "Create or replace a whole file in the workspace. To change a part, use apply_patch.",
	Schema: []byte(`{"type":"object","properties":{
"path":{"type":"string","minLength":1,"maxLength":4096},
"content":{"type":"string"}},
"required":["path","content"],"additionalProperties":false}`),
	Idempotent: true,
	Default:    tool.Allow,
}

type writeFileArgs struct {
	Path    string `json:"path"`
	Content string `json:"content"`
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
	if err := t.commit([]*change{c}); err != nil {
		return tool.Output{}, err
	}
	verb := "Created"
	if c.old != nil {
		verb = "Replaced"
	}
	return tool.Output{Text: fmt.Sprintf("%s %s (%d bytes).", verb, a.Path, len(a.Content))}, nil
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
	c.content, c.exists = []byte(a.Content), true
	return c, nil
}

// A change is what one path is to become.
type change struct {
	// path is the model's name for resolved.
	path, resolved string
	// old is what is there now, if anything. like lends the new file its mode and owner.
	old, like fs.FileInfo
	exists    bool
	content   []byte
	// executable, if set, overrides that part of the mode.
	executable *bool

	dir            *os.Root
	staged, backup string
}

func (t tree) change(path, resolved string) (*change, error) {
	if err := t.wasJudged(path, resolved); err != nil {
		return nil, err
	}
	info, err := t.lstat(resolved)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, explain(path, err)
	}
	return &change{path: path, resolved: resolved, old: info, like: info, exists: info != nil}, nil
}

// commit makes all the changes or none. Each file is written beside its place and then renamed, so
// a reader, or a crash, finds the old file or the new one.
func (t tree) commit(changes []*change) (err error) {
	var made []string
	done := 0
	defer func() {
		for i, c := range slices.Backward(changes) {
			c.finish(err != nil && i < done)
		}
		if err == nil {
			return
		}
		for _, folder := range slices.Backward(made) {
			if dir, err := t.openFolder(filepath.Dir(folder), nil); err == nil {
				_ = dir.Remove(filepath.Base(folder))
				dir.Close()
			}
		}
	}()
	for _, c := range changes {
		if c.dir, err = t.openFolder(filepath.Dir(c.resolved), &made); err == nil && c.exists {
			err = c.stage()
		}
		if err != nil {
			return explain(c.path, err)
		}
	}
	for _, c := range changes {
		if err := c.swap(done < len(changes)-1); err != nil {
			return explain(c.path, err)
		}
		done++
	}
	return nil
}

func tempName() string { return ".sidecar-" + rand.Text()[:12] }

func (c *change) stage() error {
	name, mode := tempName(), fs.FileMode(0o666)
	if c.like != nil {
		mode = 0o600 // Until it has the old file's.
	}
	f, err := c.dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	defer f.Close()
	c.staged = name
	if _, err := f.Write(c.content); err != nil {
		return err
	}
	like := c.like
	if like == nil {
		if like, err = f.Stat(); err != nil {
			return err
		}
	}
	owner := like.Sys().(*syscall.Stat_t)
	_ = f.Chown(int(owner.Uid), int(owner.Gid)) // Only root may give a file away.
	if mode = like.Mode().Perm(); c.executable != nil && *c.executable {
		mode |= mode & 0o444 >> 2
	} else if c.executable != nil {
		mode &^= 0o111
	}
	if err := f.Chmod(mode); err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// swap puts the change in place. If a later one may still fail, it keeps the old file under another name.
func (c *change) swap(undoable bool) error {
	name := filepath.Base(c.resolved)
	if c.old != nil && (undoable || !c.exists) {
		backup := tempName()
		// A file system without hard links costs a moment in which the file is missing.
		if !c.exists || c.dir.Link(name, backup) != nil {
			if err := c.dir.Rename(name, backup); err != nil {
				return err
			}
		}
		c.backup = backup
	}
	if !c.exists {
		return nil
	}
	err := c.dir.Rename(c.staged, name)
	if err != nil && c.backup != "" {
		_ = c.dir.Rename(c.backup, name)
	}
	return err
}

// finish clears up, after taking the change back if asked. What cannot be taken back keeps its backup.
func (c *change) finish(undo bool) {
	if c.dir == nil {
		return
	}
	defer c.dir.Close()
	name := filepath.Base(c.resolved)
	switch {
	case undo && c.backup != "":
		_ = c.dir.Rename(c.backup, name)
	case undo:
		_ = c.dir.Remove(name)
	default:
		for _, left := range []string{c.staged, c.backup} {
			if left != "" {
				_ = c.dir.Remove(left)
			}
		}
	}
}
