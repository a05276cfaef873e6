package sandbox

import (
	"crypto/sha1"
	"crypto/sha256"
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

// gitIndexes remembers the .env files of each index until that changes. The zero value is ready for concurrent use.
type gitIndexes struct {
	mu   sync.Mutex
	read map[string]gitIndex
}

type gitIndex struct {
	file     fs.FileInfo
	envFiles map[string][]byte
}

// entry gives the id of the content that git's index holds for a .env file, or nil.
func (g *gitIndexes) entry(path string) []byte {
	tree := workTree(path)
	if tree == "" {
		return nil
	}
	return g.envFiles(filepath.Join(gitDirOf(tree), "index"))[strings.TrimPrefix(path[len(tree):], "/")]
}

func (g *gitIndexes) envFiles(path string) map[string][]byte {
	file, err := os.Stat(path)
	if err != nil {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if known, ok := g.read[path]; ok && os.SameFile(known.file, file) && changeTime(known.file).Equal(changeTime(file)) {
		return known.envFiles
	}
	stable := time.Since(changeTime(file)) > timeGrain
	// The index does not say which hash it uses. Read with the wrong one, its names do not fit their lengths.
	index := readSmall(path, maxIndexBytes)
	found := rules.EnvFilesInIndex(index, sha1.Size)
	if found == nil {
		found = rules.EnvFilesInIndex(index, sha256.Size)
	}
	if g.read == nil || len(g.read) >= maxIndexes {
		g.read = map[string]gitIndex{}
	}
	if stable && found != nil {
		g.read[path] = gitIndex{file, found}
	}
	return found
}
