package sandbox

import (
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/sandbox/rules"
)

// A survey looks at this many folders, the shallowest first.
const maxSurveyed = 2000

// unsurveyed are the folders of dependencies and build output, which would use up the survey.
var unsurveyed = []string{"node_modules", "vendor", "target", ".venv", "venv", "__pycache__", ".tox", ".cache", ".next"}

// scan remembers the folders of a root, so that a survey reads only those that have changed.
type scan struct {
	mu      sync.Mutex
	folders map[string]folder
}

type folder struct {
	changed           time.Time
	folders, envFiles []string
	repository        bool
}

// findings is what in a root needs protecting just now.
type findings struct {
	rules rules.List
	// envFiles are the hidden ones, and gitDirs the folders in which repositories keep their config.
	envFiles, gitDirs []string
}

func (s *Sandbox) survey(root string) (f findings) {
	s.mu.Lock()
	sc := s.scans[root]
	if sc == nil {
		sc = new(scan)
		s.scans[root] = sc
	}
	s.mu.Unlock()
	for path, folder := range sc.refresh(root, s.fixed().own) {
		for _, name := range folder.envFiles {
			r := newRule(rules.Hide, filepath.Join(path, name))
			if info, err := os.Lstat(r.Path); err == nil && info.Mode().IsRegular() && Within(root, r.Path) && s.untracked(r.Path) {
				f.rules, f.envFiles = append(f.rules, r), append(f.envFiles, r.Path)
			}
		}
		if folder.repository {
			s.surveyRepository(&f, path, path == root)
		}
	}
	return f
}

func (sc *scan) refresh(root string, own rules.List) map[string]folder {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	folders := make(map[string]folder, len(sc.folders))
	for queue := []string{root}; len(queue) > 0 && len(folders) < maxSurveyed; queue = queue[1:] {
		path := queue[0]
		info, err := os.Lstat(path)
		if err != nil || !info.IsDir() || slices.ContainsFunc(own, func(r rules.Rule) bool { return r.Path == path }) {
			continue
		}
		f, known := sc.folders[path]
		if !known || !f.changed.Equal(changeTime(info)) {
			// A folder that changed just now may change again within one tick of the file system's clock.
			settled := time.Since(changeTime(info)) > 2*time.Second
			if f = readFolder(path); settled {
				f.changed = changeTime(info)
			}
		}
		folders[path], queue = f, append(queue, f.folders...)
	}
	sc.folders = folders
	return folders
}

func readFolder(path string) (f folder) {
	entries, _ := os.ReadDir(path)
	for _, entry := range entries {
		switch name := entry.Name(); {
		case name == ".git":
			f.repository = true
		case !entry.IsDir() && rules.IsEnvName(name):
			f.envFiles = append(f.envFiles, name)
		case entry.IsDir() && !slices.Contains(unsurveyed, name):
			f.folders = append(f.folders, filepath.Join(path, name))
		}
	}
	return f
}

// untracked reports whether git leaves a file alone. A command can put any name in git's index, so
// a file that was once hidden counts as tracked only when the index holds its true content.
func (s *Sandbox) untracked(path string) bool {
	id := indexEntry(path)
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
