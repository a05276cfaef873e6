package sandbox

import (
	"crypto/rand"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox/helper"
)

// isolatedRunDir is where an isolated command finds its session's run folder.
const isolatedRunDir = "/dev/.sandbox"

// A runDir, the run folder, has the files that the sandbox lays out for a session's commands, or reads back from
// them. They can write to it, so nothing in it is trusted, and it has no folder that the sidecar reads in.
type runDir struct {
	dir string
	// laid has the content of each file that lay has written. It belongs to the space's lock.
	laid map[string]string

	mu sync.Mutex
	// drafts has, for each git config, the content that its draft started from.
	drafts map[string][]byte
}

func newRunDir(dir string) *runDir {
	return &runDir{dir: dir, laid: map[string]string{}, drafts: map[string][]byte{}}
}

// mount adds the run folder to a command's rules, and says where the command finds it.
func (d *runDir) mount(c *helper.Confinement) string {
	path := d.dir
	if c.Isolated {
		path = isolatedRunDir
	}
	c.Mounts = append(c.Mounts, helper.Mount{Kind: helper.Write, Path: path, Source: d.dir})
	return path
}

// lay writes a file, unless it has done so before.
func (d *runDir) lay(name, content string) error {
	if d.laid[name] == content {
		return nil
	}
	if err := d.write(name, []byte(content), 0o500); err != nil {
		return err
	}
	d.laid[name] = content
	return nil
}

// write replaces a file in one step.
func (d *runDir) write(name string, content []byte, mode fs.FileMode) error {
	root, err := os.OpenRoot(d.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := root.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	temp := name + "." + rand.Text()
	// A child that is forked while the file is open for writing would keep it from being executed.
	syscall.ForkLock.RLock()
	err = root.WriteFile(temp, content, mode)
	syscall.ForkLock.RUnlock()
	if err != nil {
		return err
	}
	return root.Rename(temp, name)
}

func (d *runDir) read(name string) []byte {
	return readRegular(filepath.Join(d.dir, name), syscall.O_NOFOLLOW, maxGitFile)
}

// pipeTrap is bash's start-up file for a command with Pipeline. It keeps quiet under set -x.
const pipeTrap = `trap '{ echo "${PIPESTATUS[*]}" >|"$_sandbox_pipe"; } 2>/dev/null' EXIT
_sandbox_pipe=$SANDBOX_PIPE
unset BASH_ENV SANDBOX_PIPE
`

// watchPipe makes bash leave the exit codes of its last pipeline in the run folder.
func (d *runDir) watchPipe(p *Process, path string, env environment) error {
	name := "pipe-" + rand.Text()
	env["BASH_ENV"], env["SANDBOX_PIPE"] = path+"/pipe.bash", path+"/"+name
	p.pipeCodes = sync.OnceValue(func() []string {
		defer os.Remove(filepath.Join(d.dir, name))
		return strings.Fields(string(d.read(name)))
	})
	return d.lay("pipe.bash", pipeTrap)
}
