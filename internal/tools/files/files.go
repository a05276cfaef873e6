// Package files holds the tools that work on the files under a call's root.
package files

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/undo"
)

// Options is what the file tools need.
type Options struct {
	// Sandbox has the hidden and read-only paths, to which the tools keep whatever its tier.
	Sandbox *sandbox.Sandbox
	History *undo.History
	// PatchFile is where a patch is described while it is applied, for Recover.
	PatchFile string
	// SeenFile is where the versions that sessions know are kept, under names that Digest makes.
	SeenFile string
	Digest   func(parts ...string) string
	// Settings gives those that hold just now.
	Settings func() tool.Settings
	// Allows reports whether the call's session could use the named tool on a path without asking.
	Allows func(call *tool.Call, name, path string) bool
}

// Tools returns the file tools. search_files comes apart, since it gives way to a user's tool of its name.
func Tools(o Options) (tools []tool.Tool, search tool.Tool) {
	w, box := &workspace{Options: o, seen: openVersions(o.SeenFile)}, o.Sandbox
	return []tool.Tool{
		inspected{box, tool.Func(readFileSpec, w.readFile), inspectPath},
		inspected{box, tool.Func(listDirSpec, w.listDir), inspectPath},
		previewed{inspected{box, tool.Func(writeFileSpec, w.writeFile), inspectPath}, w, draftWrite},
		previewed{inspected{box, tool.Func(applyPatchSpec, w.applyPatch), inspectPatch}, w, draftPatch},
	}, inspected{box, tool.Func(searchFilesSpec, w.searchFiles), inspectPath}
}

type workspace struct {
	Options
	seen *versions
	// writing keeps two patches to one file from losing one's changes.
	writing sync.Mutex
}

// textRoom is how much text a result has room for beside its notes, so that the chain cuts nothing out of its middle.
func (w *workspace) textRoom() int { return w.Settings().MaxTextBytes - 300 }

// tree is a call's root, with the rules that hold in it.
type tree struct {
	root string
	view *sandbox.View
	// temp is the session's temp folder, which the tools reach too. It may be nil.
	temp *sandbox.Temp
	// judged holds the paths that the policy was told of. Nil means that it was not asked.
	judged []string
}

func (w *workspace) tree(call *tool.Call) tree {
	temp := w.Sandbox.Temp(call.Session.ID, call.Root)
	return tree{root: call.Root, view: w.Sandbox.SessionView(temp), temp: temp, judged: call.Traits.Meaning.Paths}
}

func (t tree) absolute(path string) string {
	// With a workspace in /tmp, a slip in its name must not land in the temp folder unnoticed.
	if !strings.HasPrefix(path, t.root) {
		path = t.temp.Locate(path)
	}
	if filepath.IsAbs(path) {
		return path
	}
	return t.root + "/" + path
}

// base gives the folder that a resolved path is opened from.
func (t tree) base(resolved string) string {
	if t.temp.Contains(resolved) {
		return t.temp.Dir()
	}
	return t.root
}

// locate follows the links in the model's path, and checks where it ends.
func (t tree) locate(path string, need sandbox.Access) (string, error) {
	if strings.ContainsRune(path, 0) {
		return "", tool.Invalid("the path %q holds a NUL byte", path)
	}
	if strings.HasPrefix(path, "~/") {
		return "", t.outside(path)
	}
	resolved := sandbox.RealPath(t.absolute(path))
	return resolved, t.check(path, resolved, need)
}

func (t tree) outside(path string) error {
	return tool.Answerf(tool.PermissionDenied, tool.CodeOutsideWorkspace, "%q is outside the workspace %s; use a path inside it, or one that starts with $TMPDIR/", path, t.root)
}

func (t tree) check(path, resolved string, need sandbox.Access) error {
	switch access := t.view.Access(resolved); {
	case access >= need:
		return nil
	case access == sandbox.Outside:
		return t.outside(path)
	case access == sandbox.Hidden:
		return tool.Answerf(tool.PermissionDenied, tool.CodeHiddenPath,
			"%q is hidden from tools by the sandbox, since it may hold credentials or the sidecar's state. Ask the user for what you need from it", path)
	default:
		return tool.Answerf(tool.PermissionDenied, tool.CodeReadOnlyPath,
			"%q is read-only for tools, since it decides what runs outside the sandbox. Ask the user to change it, or use exec_command with require_escalated", path)
	}
}

var errMoved = errors.New("it is a loop of symbolic links, or was replaced while it was opened")

// openFolder opens a resolved folder. os.Root keeps it inside the root; going one name at a time
// keeps a link that a command lays meanwhile from leading to something hidden there.
func (t tree) openFolder(path string) (*os.Root, error) {
	at := t.base(path)
	if !sandbox.Within(at, path) {
		return nil, fs.ErrNotExist // The session has ended, and its temp folder with it.
	}
	dir, err := os.OpenRoot(at)
	for name := range strings.SplitSeq(path[len(at):], "/") {
		if err != nil || name == "" {
			continue
		}
		parent := dir
		dir, err = openBelow(parent, name)
		parent.Close()
	}
	return dir, err
}

func openBelow(parent *os.Root, name string) (*os.Root, error) {
	want, err := parent.Lstat(name)
	if err != nil {
		return nil, err
	}
	if !want.IsDir() {
		return nil, syscall.ENOTDIR
	}
	dir, err := parent.OpenRoot(name)
	if err != nil {
		return nil, err
	}
	if got, err := dir.Stat("."); err != nil || !os.SameFile(want, got) {
		dir.Close()
		return nil, errMoved
	}
	return dir, nil
}

// lstat describes a resolved path.
func (t tree) lstat(resolved string) (fs.FileInfo, error) {
	if resolved == t.base(resolved) {
		return os.Lstat(resolved)
	}
	dir, err := t.openFolder(filepath.Dir(resolved))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.Lstat(filepath.Base(resolved))
}

// regular refuses what is not a plain file.
func regular(path string, info fs.FileInfo) error {
	switch {
	case info.IsDir():
		return tool.Invalid("%q is a folder, not a file; list_dir shows what is in it", path)
	case info.Mode()&fs.ModeSymlink != 0:
		return explain(path, errMoved)
	case !info.Mode().IsRegular():
		return tool.Invalid("%q is a pipe, socket or device, not a file", path)
	}
	return nil
}

// openFile opens a plain file for reading. path is the model's name for it.
func (t tree) openFile(path, resolved string) (*os.File, fs.FileInfo, error) {
	if err := t.wasJudged(path, resolved); err != nil {
		return nil, nil, err
	}
	want, err := t.lstat(resolved)
	if err != nil {
		return nil, nil, t.explainAt(path, resolved, err)
	}
	if err := regular(path, want); err != nil {
		return nil, nil, err
	}
	dir, err := t.openFolder(filepath.Dir(resolved))
	if err != nil {
		return nil, nil, explain(path, err)
	}
	defer dir.Close()
	f, info, err := openIn(dir, filepath.Base(resolved))
	if err != nil {
		return nil, nil, explain(path, err)
	}
	return f, info, nil
}

// openIn opens a plain file of a folder, and not one that a link of that name leads to.
func openIn(dir *os.Root, name string) (*os.File, fs.FileInfo, error) {
	for range 10 { // An editor may be saving it by rename just now.
		want, err := dir.Lstat(name)
		if err != nil {
			return nil, nil, err
		}
		// Without O_NONBLOCK, a named pipe that took its place would wait for a writer.
		f, err := dir.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			return nil, nil, err
		}
		if got, err := f.Stat(); err == nil && os.SameFile(want, got) && got.Mode().IsRegular() {
			return f, got, nil
		}
		f.Close()
	}
	return nil, nil, errMoved
}

// explain words an error of the file system for the model.
func explain(path string, err error) error {
	errno, isErrno := errors.AsType[syscall.Errno](err)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return tool.Answerf(tool.ResourceNotFound, tool.CodeNotFound, "%q does not exist; list_dir shows what does", path)
	case errno == syscall.ENOTDIR:
		return tool.Answerf(tool.ResourceNotFound, tool.CodeNotFound, "%q does not exist: a part of that path is not a folder", path)
	case errors.Is(err, fs.ErrPermission), errno == syscall.EROFS:
		return tool.Answerf(tool.PermissionDenied, tool.CodePermissionDenied, "%q may not be used: %v", path, errno)
	case errno == syscall.ENOSPC, errno == syscall.EDQUOT:
		return tool.Answerf(tool.ResourceExhausted, tool.CodeDiskFull, "%q cannot be written: %v", path, errno)
	case isErrno:
		err = errno
	}
	return tool.Answerf(tool.ExecutionError, tool.CodeFileError, "%q cannot be used: %v", path, err)
}
