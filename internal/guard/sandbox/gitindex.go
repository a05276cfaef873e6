package sandbox

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox/rules"
)

const (
	// maxIndexes bounds the repositories whose index is remembered. Past it, all are forgotten.
	maxIndexes = 256
	// timeGrain is the most by which a file's time of change may lag, so that two changes share one.
	timeGrain = 50 * time.Millisecond
)

// gitIndexes remembers the credential files of each index until that changes. The zero value is ready for concurrent use.
type gitIndexes struct {
	// configName is the name of the sidecar's config, which may be one.
	configName string

	mu   sync.Mutex
	read map[string]gitIndex
}

type gitIndex struct {
	file        fs.FileInfo
	credentials map[string][]byte
}

// entry gives the id of the content that git's index holds for a credential file, or nil.
func (g *gitIndexes) entry(path string) []byte {
	tree := workTree(path)
	if tree == "" {
		return nil
	}
	return g.credentials(filepath.Join(gitDirOf(tree), "index"))[strings.TrimPrefix(path[len(tree):], "/")]
}

func (g *gitIndexes) credentials(path string) map[string][]byte {
	file, err := os.Stat(path)
	if err != nil {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if known, ok := g.read[path]; ok && os.SameFile(known.file, file) && changeTime(known.file).Equal(changeTime(file)) {
		return known.credentials
	}
	stable := time.Since(changeTime(file)) > timeGrain
	entries := rules.ReadIndex(readSmall(path, maxIndexBytes), func(file string) bool {
		return rules.IsCredential(file) || rules.MayBeKey(file) || filepath.Base(file) == g.configName
	})
	found := map[string][]byte{}
	for _, entry := range entries {
		found[entry.Path] = entry.ID
	}
	if g.read == nil || len(g.read) >= maxIndexes {
		g.read = map[string]gitIndex{}
	}
	if stable && entries != nil {
		g.read[path] = gitIndex{file, found}
	}
	return found
}
