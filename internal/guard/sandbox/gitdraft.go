package sandbox

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox/helper"
	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox/rules"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// Git changes its config by renaming a new file over it, which a read-only mount makes fail after the
// rest of the work is done. So a command finds a link to a draft in its run folder instead. When it ends, the
// harmless changes in the draft are copied to the real config, and the others are dropped.

const (
	// maxGitChanges bounds the values that one command changes in one config.
	maxGitChanges = 200
	gitTimeout    = 30 * time.Second
)

//go:embed git.sh
var gitFront string

func draftName(config string) string { return "git-" + shortHash(config) }

// draftGitConfigs gives an isolated command a draft of each config that it may not write to.
func (d *runDir) draftGitConfigs(c *helper.Confinement, rs rules.List, gitDirs []string, env environment) error {
	git := findGit(env["PATH"], rs)
	if git == "" {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, dir := range gitDirs {
		config := filepath.Join(dir, "config")
		if rs.At(config) != ReadOnly || rs.At(filepath.Join(dir, "refs")) != Writable {
			continue
		}
		content := readRegular(config, syscall.O_NOFOLLOW, maxGitFile)
		if content == nil {
			continue
		}
		// A draft that differs from its start holds the changes of a command that still runs.
		start, known := d.drafts[config]
		if !known || !bytes.Equal(start, content) && bytes.Equal(start, d.read(draftName(config))) {
			if err := d.resetDraft(config, content); err != nil {
				return err
			}
		}
		c.Redirects = append(c.Redirects, helper.Link{Path: config, Target: isolatedRunDir + "/" + draftName(config)})
	}
	if len(gitDirs) == 0 {
		return nil
	}
	env["PATH"] = isolatedRunDir + "/bin:" + env["PATH"]
	return d.lay("bin/git", strings.NewReplacer("@GIT@", text.ShellWord(git), "@KEYS@", strings.Join(rules.GitKeys(), " | ")).Replace(gitFront))
}

// findGit gives the git on a PATH that no command can have put there, or "".
func findGit(path string, rs rules.List) string {
	for _, dir := range filepath.SplitList(path) {
		git := filepath.Join(dir, "git")
		if _, err := exec.LookPath(git); err == nil && filepath.IsAbs(git) && rs.At(RealPath(git)) == ReadOnly {
			return git
		}
	}
	return ""
}

// resetDraft leaves the draft read-only, which stops other programs and not git.
func (d *runDir) resetDraft(config string, content []byte) error {
	if err := d.write(draftName(config), content, 0o444); err != nil {
		return err
	}
	d.drafts[config] = content
	return nil
}

// mendCopies gives each repository that a command copied, and with it the link to a draft, a real config.
func (d *runDir) mendCopies(root string, gitDirs []string) (mended bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, dir := range gitDirs {
		path := filepath.Join(dir, "config")
		target, _ := os.Readlink(path)
		for config, content := range d.drafts {
			if target == isolatedRunDir+"/"+draftName(config) {
				inRoot(root, path, func(r *os.Root, name string) {
					mended = r.Remove(name) == nil && r.WriteFile(name, content, 0o644) == nil || mended
				})
			}
		}
	}
	return mended
}

// mergeGitConfigs takes over the harmless changes in the drafts, and tells the command of the others.
func (d *runDir) mergeGitConfigs(p *Process, scratch string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for config, start := range d.drafts {
		draft := d.read(draftName(config))
		if bytes.Equal(draft, start) {
			continue
		}
		refused, err := takeOver(config, start, draft, scratch)
		if err != nil {
			p.Note("The changes to %s were dropped: %v.", config, err)
		}
		if len(refused) > 0 {
			p.Note(`The sandbox undid the change to %s in %s, since such settings can make git run programs. To set them, use "require_escalated".`,
				text.VisibleLine(text.Clip(strings.Join(refused, ", "), 300)), config)
		}
		if d.resetDraft(config, readRegular(config, syscall.O_NOFOLLOW, maxGitFile)) != nil {
			delete(d.drafts, config) // The next command tries again, and reports.
		}
	}
}

func takeOver(config string, start, draft []byte, scratch string) (refused []string, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), gitTimeout)
	defer cancel()
	before, err := readGitConfig(ctx, start)
	if err != nil {
		return nil, err
	}
	after, err := readGitConfig(ctx, draft)
	if err != nil {
		return nil, err
	}
	changes, refused := rules.GitChanges(before, after)
	if len(changes) == 0 {
		return refused, nil
	}
	return refused, changeGitConfig(ctx, config, changes, scratch)
}

// gitConfig runs `git config` on one file and in no repository, where nothing can make it run more.
func gitConfig(ctx context.Context, file string, input []byte, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "git", append([]string{"config", "--no-includes", "--file", file}, args...)...)
	cmd.Dir, cmd.Env, cmd.Stdin = "/", []string{"GIT_CONFIG_NOSYSTEM=1", "GIT_DIR=/dev/null"}, bytes.NewReader(input)
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("git config: %s", text.VisibleLine(text.Clip(string(bytes.TrimSpace(exit.Stderr)), 300)))
	}
	return string(out), err
}

func readGitConfig(ctx context.Context, content []byte) (settings []rules.Setting, err error) {
	out, err := gitConfig(ctx, "-", content, "--null", "--list")
	for entry := range strings.FieldsFuncSeq(out, func(r rune) bool { return r == 0 }) {
		key, value, hasValue := strings.Cut(entry, "\n")
		if !hasValue {
			value = "true"
		}
		settings = append(settings, rules.Setting{Key: key, Value: value})
	}
	return settings, err
}

// changeGitConfig holds git's own lock, and writes in place: a rename would take the mount that protects
// the file away from the commands that are running.
func changeGitConfig(ctx context.Context, config string, changes []rules.Change, scratch string) error {
	if RealPath(config) != config {
		return errors.New("it has been replaced by a link")
	}
	lock, err := os.OpenFile(config+".lock", os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	lock.Close()
	defer os.Remove(lock.Name())
	content := readRegular(config, syscall.O_NOFOLLOW, maxGitFile)
	if content == nil {
		return errors.New("it cannot be read")
	}
	if content, err = editGitConfig(ctx, content, changes, scratch); err != nil {
		return err
	}
	f, err := os.OpenFile(config, os.O_WRONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	if _, err = f.Write(content); err == nil {
		err = f.Truncate(int64(len(content)))
	}
	return errors.Join(err, f.Close())
}

// editGitConfig has git make the changes in a copy, at a scratch path that no command can reach.
func editGitConfig(ctx context.Context, content []byte, changes []rules.Change, scratch string) ([]byte, error) {
	current, err := readGitConfig(ctx, content)
	if err != nil {
		return nil, err
	}
	var edits [][]string
	for _, change := range changes {
		if slices.ContainsFunc(current, func(s rules.Setting) bool { return s.Key == change.Key }) {
			edits = append(edits, []string{"--unset-all", "--", change.Key})
		}
		for _, value := range change.Values {
			edits = append(edits, []string{"--add", "--", change.Key, value})
		}
	}
	if len(edits) > maxGitChanges {
		return nil, fmt.Errorf("one command can make at most %d", maxGitChanges)
	}
	if err := os.WriteFile(scratch, content, 0o600); err != nil {
		return nil, err
	}
	defer os.Remove(scratch)
	for _, edit := range edits {
		if _, err := gitConfig(ctx, scratch, nil, edit...); err != nil {
			return nil, err
		}
	}
	return os.ReadFile(scratch)
}
