package sandbox

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox/rules"
)

// A survey looks at this many folders, the shallowest first. The file tools need fewer, since they also
// know protected files by name.
const (
	maxSurveyed = 20000
	maxViewed   = 2000
)

// unsurveyed are the folders of dependencies and build output, which would use up the survey.
var unsurveyed = []string{"node_modules", "vendor", "target", ".venv", "venv", "__pycache__", ".tox", ".cache", ".next"}

// scan remembers the folders of a root, so that a survey reads only those that have changed.
type scan struct {
	mu      sync.Mutex
	folders map[string]folder
	// memory is nil until it has been loaded.
	memory *memory
	// warned is set once the log has said that the root has too many folders.
	warned bool
}

type folder struct {
	changed              time.Time
	folders, credentials []string
	// startup lists what runs when the folder is opened.
	startup    []string
	repository bool
}

// findings is what in a root needs protecting just now.
type findings struct {
	rules rules.List
	// credentials are the hidden ones, and gitDirs the folders in which repositories keep their config.
	credentials, gitDirs []string
	// mainGitDir is that of the repository of which the root is a linked worktree.
	mainGitDir string
	// unread are the paths that could not be looked into, and why.
	unread map[string]error
}

// configDirs are the git folders whose config the root's commands work with.
func (f *findings) configDirs() []string {
	if f.mainGitDir == "" {
		return f.gitDirs
	}
	return append(slices.Clone(f.gitDirs), f.mainGitDir)
}

// missed notes a failure to look at a path, unless it only means that nothing is there.
func (f *findings) missed(path string, err error) {
	if !unknown(err) {
		return
	}
	if f.unread == nil {
		f.unread = map[string]error{}
	}
	f.unread[path] = err
}

// failure is an error that kept the survey from a folder, other than that folder's mode.
func (f *findings) failure() error {
	for _, err := range f.unread {
		if !errors.Is(err, fs.ErrPermission) && !errors.Is(err, syscall.ENAMETOOLONG) {
			return fmt.Errorf("look for files to protect: %w", err)
		}
	}
	return nil
}

func (s *Sandbox) scanOf(root string) *scan {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.scans[root] == nil {
		s.scans[root] = new(scan)
	}
	return s.scans[root]
}

// survey finds what needs protecting in a root's first folders, and adds what earlier surveys found.
// Its findings are safe to apply even if it fails: what it could not look into is hidden.
func (s *Sandbox) survey(root string, limit int) (f findings, err error) {
	sc := s.scanOf(root)
	sc.mu.Lock()
	defer sc.mu.Unlock()
	folders := sc.refresh(&f, root, s.fixed().own, limit)
	if len(folders) == maxSurveyed && !sc.warned {
		sc.warned = true
		s.o.Log.Warn("new credential files and repositories are looked for only in the shallowest folders; name others under sandbox.hide", "root", root, "folders", limit)
	}
	for path, folder := range folders {
		for _, name := range folder.credentials {
			if r := newRule(rules.Hide, filepath.Join(path, name)); Within(root, r.Path) {
				f.rules = append(f.rules, r)
			}
		}
		for _, name := range folder.startup {
			if r := newRule(rules.Protect, filepath.Join(path, name)); root == s.o.Workspace && !Within(r.Path, root) {
				f.rules = append(f.rules, r)
			}
		}
		if folder.repository {
			s.surveyRepository(&f, path, path == root)
		}
	}
	err = sc.recall(s.memoryFile(root), &f)
	slices.Sort(f.gitDirs)
	f.gitDirs = slices.Compact(f.gitDirs) // A submodule is found from both of its ends.
	f.rules = slices.DeleteFunc(f.rules, func(r rules.Rule) bool { return r.Effect == rules.Hide && !s.staysHidden(r.Path) })
	for _, r := range f.rules {
		if r.Effect == rules.Hide {
			f.credentials = append(f.credentials, r.Path)
		}
	}
	if err == nil {
		err = sc.remember(s.memoryFile(root), f)
	}
	for path := range f.unread {
		f.rules = append(f.rules, rules.Rule{Path: reachable(path), Effect: rules.Hide})
	}
	return f, errors.Join(err, f.failure())
}

// staysHidden reports whether a credential file is one to hide, or may be.
func (s *Sandbox) staysHidden(path string) bool {
	info, err := os.Lstat(path)
	if err != nil {
		return unknown(err)
	}
	return info.Mode().IsRegular() && (!isPublic(path) || exists(s.hiddenMark(path))) && s.untracked(path)
}

// maxKeyFile is the size of the largest file that is searched for a private key.
const maxKeyFile = 64 << 10

// isPublic reports whether a file only has the name of a private key, as a certificate does.
func isPublic(path string) bool {
	if !rules.MayBeKey(path) || rules.IsCredential(path) {
		return false
	}
	content := readSmall(path, maxKeyFile)
	return !bytes.Contains(content, []byte("PRIVATE KEY-----")) && !bytes.Contains(content, []byte("PRIVATE KEY BLOCK-----"))
}

func (sc *scan) refresh(found *findings, root string, own rules.List, limit int) map[string]folder {
	folders := make(map[string]folder, min(len(sc.folders), limit))
	for queue := []string{root}; len(queue) > 0 && len(folders) < limit; queue = queue[1:] {
		path := queue[0]
		info, err := os.Lstat(path)
		found.missed(path, err)
		if err != nil || !info.IsDir() || slices.ContainsFunc(own, func(r rules.Rule) bool { return r.Path == path }) {
			continue
		}
		f, known := sc.folders[path]
		if !known || !f.changed.Equal(changeTime(info)) {
			// A folder that changed just now may change again within one tick of the file system's clock.
			stable := time.Since(changeTime(info)) > 2*time.Second
			f, err = readFolder(path)
			found.missed(path, err)
			if stable && err == nil {
				f.changed = changeTime(info)
			}
		}
		folders[path], queue = f, append(queue, f.folders...)
	}
	if len(folders) == maxViewed && len(sc.folders) > maxViewed && len(sc.folders) < 2*maxSurveyed {
		maps.Copy(sc.folders, folders) // A command's survey needs the rest again.
	} else {
		sc.folders = folders
	}
	return folders
}

func readFolder(path string) (f folder, err error) {
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		f.startup = append(f.startup, rules.StartupPaths(entry.Name())...)
		switch name := entry.Name(); {
		case name == ".git":
			f.repository = true
		case !entry.IsDir() && (rules.IsCredential(path+"/"+name) || rules.MayBeKey(name)):
			f.credentials = append(f.credentials, name)
		case entry.IsDir() && !slices.Contains(unsurveyed, name):
			f.folders = append(f.folders, filepath.Join(path, name))
		}
	}
	return f, err
}

// untracked reports whether git leaves a file alone. A command can put any name in git's index, so
// a file that was once hidden counts as tracked only when the index holds its true content.
func (s *Sandbox) untracked(path string) bool {
	id := s.indexes.entry(path)
	if id != nil && exists(s.hiddenMark(path)) && hasBlobID(path, id) {
		_ = os.Remove(s.hiddenMark(path))
	}
	return id == nil || exists(s.hiddenMark(path))
}

func (s *Sandbox) hiddenMark(path string) string {
	return filepath.Join(s.o.Dir, "hidden-"+shortHash(path))
}

func (s *Sandbox) markHidden(paths []string) error {
	for _, path := range paths {
		if mark := s.hiddenMark(path); !exists(mark) {
			if err := os.WriteFile(mark, []byte(path), 0o600); err != nil {
				return err
			}
		}
	}
	return nil
}
