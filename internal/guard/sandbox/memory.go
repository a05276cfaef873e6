package sandbox

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox/rules"
)

// memory is what surveys have found in a root. It is kept on disk, so that nothing a command does to a
// later survey takes a path's protection away. A path is forgotten when it is known to be gone.
type memory struct {
	Rules   rules.List
	GitDirs []string
}

func (s *Sandbox) memoryFile(root string) string {
	return filepath.Join(s.o.Dir, "protected-"+shortHash(root))
}

// recall adds what was found earlier, and may still be there.
func (sc *scan) recall(file string, f *findings) error {
	if sc.memory == nil {
		var m memory
		data, err := os.ReadFile(file)
		if err == nil {
			err = gob.NewDecoder(bytes.NewReader(data)).Decode(&m) // JSON would change a name that is not UTF-8.
		}
		if unknown(err) {
			return fmt.Errorf("read the list of protected paths, %s: %w", file, err)
		}
		sc.memory = &m
	}
	fresh := make(map[string]rules.Effect, len(f.rules))
	for _, r := range f.rules {
		fresh[r.Path] = r.Effect
	}
	for _, r := range sc.memory.Rules {
		if effect, ok := fresh[r.Path]; (!ok || effect > r.Effect) && mayExist(r.Path) && RealPath(r.Path) == r.Path {
			f.rules = append(f.rules, r)
		}
	}
	for _, dir := range sc.memory.GitDirs {
		if !slices.Contains(f.gitDirs, dir) && mayExist(filepath.Join(dir, "config")) && RealPath(dir) == dir {
			f.gitDirs = append(f.gitDirs, dir)
		}
	}
	return nil
}

func (sc *scan) remember(file string, f findings) error {
	m := memory{GitDirs: f.gitDirs}
	for _, r := range f.rules {
		if r.Effect <= rules.Protect {
			m.Rules = append(m.Rules, r)
		}
	}
	slices.SortFunc(m.Rules, func(a, b rules.Rule) int {
		return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.Effect, b.Effect), slices.Compare(a.Via, b.Via))
	})
	if reflect.DeepEqual(&m, sc.memory) {
		return nil
	}
	var data bytes.Buffer
	if err := gob.NewEncoder(&data).Encode(m); err != nil {
		return err
	}
	if err := os.WriteFile(file+".new", data.Bytes(), 0o600); err != nil {
		return err
	}
	if err := os.Rename(file+".new", file); err != nil {
		return err
	}
	sc.memory = &m
	return nil
}
