package files

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	"golang.org/x/text/encoding"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// maxComparedBytes is the size of the largest file that a preview reads.
const maxComparedBytes = 8 << 20

// previewed is a file tool that can tell an approver what a call will change.
type previewed struct {
	inspected
	workspace *workspace
	// draft gives the call's changes, and makes none.
	draft func(context.Context, tree, *tool.Call) ([]*change, error)
}

func draftWrite(_ context.Context, t tree, call *tool.Call) ([]*change, error) {
	var a writeFileArgs
	if err := call.Decode(&a); err != nil {
		return nil, err
	}
	c, err := t.replacing(a)
	return []*change{c}, err
}

func draftPatch(ctx context.Context, t tree, call *tool.Call) ([]*change, error) {
	var a applyPatchArgs
	if err := call.Decode(&a); err != nil {
		return nil, err
	}
	changes, _, err := t.patching(ctx, call, a)
	return changes, err
}

// Preview implements tool.Previewer.
func (p previewed) Preview(ctx context.Context, call *tool.Call) tool.Preview {
	t := p.workspace.tree(call)
	// The state is read first, so that a change while the text is made voids the grant.
	state := t.state()
	changes, err := p.draft(ctx, t, call)
	if err != nil {
		return tool.Preview{State: state, Text: func() string { return "As the files are now, the call will fail: " + tool.AsError(err).Message }}
	}
	preview := tool.Preview{State: state, Text: func() string { return t.describe(changes, call.Secrets.Redact) }}
	if c := changes; len(c) == 1 && c[0].exists && c[0].executable == nil {
		old, known := t.before(c[0])
		preview.NoChange = known && c[0].old != nil && bytes.Equal(old, c[0].content)
	}
	return preview
}

// state identifies what the call's files hold now.
func (t tree) state() string {
	sum := sha256.New()
	for _, path := range t.judged {
		if !filepath.IsAbs(path) {
			path = filepath.Join(t.root, path)
		}
		if t.check(path, path, sandbox.Writable) != nil {
			fmt.Fprintln(sum, "closed")
			continue
		}
		info, err := t.lstat(path)
		if err != nil {
			fmt.Fprintln(sum, "missing")
			continue
		}
		if content, known := t.before(&change{path: path, resolved: path, old: info}); known {
			fmt.Fprintf(sum, "%x\n", sha256.Sum256(content))
		} else {
			fmt.Fprintln(sum, info.Mode(), info.Size(), info.ModTime().UnixNano())
		}
	}
	return hex.EncodeToString(sum.Sum(nil))
}

// asPreviewed refuses a call whose files have changed since the gate matched them with its grant.
func (t tree) asPreviewed(call *tool.Call) error {
	if call.Previewed != "" && call.Previewed != t.state() {
		return tool.Answerf(tool.ExecutionError, tool.CodeFileChanged, "a file has changed since the call was approved, so nothing was done; send the call again")
	}
	return nil
}

// before gives what a file holds now, if that can be read. One that does not exist holds nothing.
func (t tree) before(c *change) (content []byte, known bool) {
	if c.old == nil {
		return nil, true
	}
	if c.old.Size() > maxComparedBytes {
		return nil, false
	}
	f, _, err := t.openFile(c.path, c.resolved)
	if err != nil {
		return nil, false
	}
	defer f.Close()
	content, err = io.ReadAll(io.LimitReader(f, maxComparedBytes+1))
	return content, err == nil && len(content) <= maxComparedBytes
}

// describe gives a line for each file, and then the diffs. The lines come first so that no cut hides a file.
func (t tree) describe(changes []*change, redact func(string) string) string {
	var summary, diffs, removals strings.Builder
	for _, c := range changes {
		if c.old == nil && !c.exists {
			continue
		}
		name := text.VisibleLine(t.relative(c.resolved))
		diff, why := t.diff(c, name, redact)
		added, removed := 0, 0
		for i, line := range strings.SplitAfter(diff, "\n") {
			if i >= 2 && strings.HasPrefix(line, "+") {
				added++
				continue
			}
			if i >= 2 && strings.HasPrefix(line, "-") {
				removed++
			}
			if !strings.HasPrefix(line, " ") {
				removals.WriteString(line)
			}
		}
		if why == "" {
			why = fmt.Sprintf("+%d -%d lines", added, removed)
		}
		fmt.Fprintf(&summary, "%s %s (%s)%s\n", verb(c), name, why, t.remarks(c))
		diffs.WriteString(diff)
	}
	if summary.Len()+diffs.Len() < tool.MaxPreviewBytes {
		return strings.TrimSpace(summary.String()+"\n"+diffs.String()) + "\n"
	}
	return summary.String() + "The diff is too long, so only the removed lines follow. The arguments show what is added.\n\n" + removals.String()
}

func verb(c *change) string {
	switch {
	case !c.exists && c.old.Mode()&fs.ModeSymlink != 0:
		return "DELETES the link"
	case !c.exists:
		return "DELETES"
	case c.old == nil:
		return "Creates"
	}
	return "Changes"
}

func (t tree) remarks(c *change) (words string) {
	if t.relative(filepath.Clean(t.absolute(c.path))) != t.relative(c.resolved) {
		words += fmt.Sprintf("; the path %s leads there through a LINK", text.VisibleLine(c.path))
	}
	if c.executable != nil && *c.executable {
		words += "; it becomes executable"
	}
	return words
}

// diff gives a change as a unified diff, or says why there is none.
func (t tree) diff(c *change, name string, redact func(string) string) (diff, why string) {
	old, known := t.before(c)
	content, from, to := c.content, "a/"+name, "b/"+name
	if c.old == nil {
		from = "/dev/null"
	}
	if !c.exists {
		content, to = nil, "/dev/null"
	}
	if !known {
		return "", fmt.Sprintf("its %d bytes are not compared", c.old.Size())
	}
	before, oldErr := readText(bytes.NewReader(old), name, 0, cmp.Or(c.encoding, encoding.Nop), io.ReadAll)
	after, newErr := readText(bytes.NewReader(content), name, 0, cmp.Or(c.encoding, encoding.Nop), io.ReadAll)
	if oldErr != nil || newErr != nil {
		return "", fmt.Sprintf("binary, from %d to %d bytes", len(old), len(content))
	}
	// A secret of several lines would not be found once each has its sign.
	before, after = redact(before), redact(after)
	diff, err := udiff.ToUnified(from, to, before, udiff.Lines(before, after), udiff.DefaultContextLines)
	if err != nil || diff == "" && !bytes.Equal(old, content) {
		return "", "the change is in its encoding, or in a secret"
	}
	return diff, ""
}
