package files

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/go-git/go-git/v5/plumbing/format/gitignore"
	"golang.org/x/text/encoding"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

const (
	maxMatches = 500
	// maxShownLine is how much of a matching line is shown.
	maxShownLine = 300
	// maxAlternatives bounds the braces of a glob, each of which multiplies the work.
	maxAlternatives = 4
)

var searchFilesSpec = tool.Spec{
	Name:        "search_files",
	Description: "Find lines by a regular expression, files by a glob, or both.",
	Schema: []byte(`{"type":"object","properties":{
"pattern":{"type":"string","maxLength":4096},
"path":{"type":"string","maxLength":4096,"default":"."},
"glob":{"type":"string","maxLength":256}},
"additionalProperties":false}`),
	ReadOnly: true,
	Default:  tool.Allow,
	Like:     readFileSpec.Name,
}

type searchFilesArgs struct {
	Pattern string `json:"pattern"`
	Path    string `json:"path"`
	Glob    string `json:"glob"`
}

type search struct {
	tree
	call    *tool.Call
	allows  func(call *tool.Call, name, path string) bool
	pattern *regexp.Regexp
	glob    string
	top     string

	lines []string
	// room is how many more bytes the result has, and full says that a match did not fit.
	room int
	full bool
	// withheld counts the paths that the policy keeps from read_file or list_dir, and unread the files that cannot be searched.
	withheld, unread int
	// undecoded counts the files that are not UTF-8, if the pattern is not ASCII.
	undecoded int
}

func (w *workspace) searchFiles(ctx context.Context, call *tool.Call, a searchFilesArgs) (tool.Output, error) {
	s := search{tree: w.tree(call), call: call, allows: w.Allows, glob: strings.TrimPrefix(a.Glob, "./"), room: w.textRoom()}
	var err error
	switch {
	case a.Pattern == "" && a.Glob == "":
		return tool.Output{}, tool.Invalid(`send pattern, a regular expression, or glob, such as "**/*.go", or both`)
	case !doublestar.ValidatePattern(s.glob) || strings.Count(s.glob, "{") > maxAlternatives || strings.Count(s.glob, "**") > maxAlternatives:
		return tool.Output{}, tool.Invalid(`glob %q cannot be read; write one like "*.go" or "src/**/*.{ts,tsx}", with at most %d of "{" and of "**"`, a.Glob, maxAlternatives)
	case a.Pattern != "":
		if s.pattern, err = regexp.Compile(a.Pattern); err != nil {
			return tool.Output{}, tool.Invalid("pattern is not a regular expression in RE2's syntax: %v", err)
		}
	}
	if s.top, err = s.locate(a.Path, sandbox.ReadOnly); err == nil {
		err = s.wasJudged(a.Path, s.top)
	}
	if err != nil {
		return tool.Output{}, err
	}
	if err := s.start(ctx); err != nil {
		return tool.Output{}, cmp.Or(ctx.Err(), s.explainAt(a.Path, s.top, err))
	}
	return tool.Output{Text: s.result()}, nil
}

func (s *search) result() string {
	if len(s.lines) == 0 {
		s.lines = []string{"[Nothing matches. Files that git ignores are searched only under a path that names their folder.]"}
	}
	if s.full {
		s.lines = append(s.lines, fmt.Sprintf("[Stopped after %d matches. Narrow the pattern, the path or the glob.]", len(s.lines)))
	}
	if s.withheld > 0 {
		s.lines = append(s.lines, fmt.Sprintf("[%d paths are left out, since the policy does not let them be read unasked.]", s.withheld))
	}
	if s.unread > 0 {
		s.lines = append(s.lines, fmt.Sprintf("[%d paths were not searched: they cannot be read, or have over %d MiB.]", s.unread, maxReadBytes>>20))
	}
	if s.undecoded > 0 {
		s.lines = append(s.lines, fmt.Sprintf(`[%d files are not UTF-8, so only ASCII can match in them. read_file reads one with "encoding".]`, s.undecoded))
	}
	return strings.Join(s.lines, "\n")
}

func (s *search) start(ctx context.Context) error {
	info, err := s.lstat(s.top)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		return place{s.base(s.top), s.top}.in(func(dir *os.Root, _ string) error {
			s.file(dir, s.top)
			return nil
		})
	}
	dir, err := s.openFolder(s.top)
	if err != nil {
		return err
	}
	defer dir.Close()
	rules := s.ignoreRules(s.top)
	if ignores(rules, s.top, true) {
		rules = nil // It was named.
	}
	return s.folder(ctx, dir, s.top, rules)
}

func (s *search) folder(ctx context.Context, dir *os.Root, at string, rules []gitignore.Pattern) error {
	if !s.allows(s.call, listDirSpec.Name, s.relative(at)) {
		s.withheld++
		return nil
	}
	entries, err := fs.ReadDir(dir.FS(), ".")
	if slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == ".gitignore" }) {
		rules = slices.Concat(rules, s.readIgnore(at, ".gitignore"))
	}
	for _, entry := range entries {
		switch path := filepath.Join(at, entry.Name()); {
		case s.full || ctx.Err() != nil:
			return ctx.Err()
		case entry.Name() == ".git" || ignores(rules, path, entry.IsDir()) || s.view.Access(path) < sandbox.ReadOnly:
		case entry.Type().IsRegular():
			s.file(dir, path)
		case entry.IsDir():
			below, err := openBelow(dir, entry.Name())
			if err == nil {
				err = s.folder(ctx, below, path, rules)
				below.Close()
			}
			if err != nil {
				s.unread++
			}
		}
	}
	return cmp.Or(ctx.Err(), err)
}

// picks reports whether the glob matches a file. One without a slash is for names at any depth.
func (s *search) picks(path string) bool {
	if !strings.Contains(s.glob, "/") {
		return s.glob == "" || doublestar.MatchUnvalidated(s.glob, filepath.Base(path))
	}
	return doublestar.MatchUnvalidated(s.glob, strings.TrimPrefix(path, s.top+"/")) || doublestar.MatchUnvalidated(s.glob, s.relative(path))
}

func (s *search) file(dir *os.Root, path string) {
	name := s.relative(path)
	switch {
	case !s.picks(path):
		return
	case !s.allows(s.call, readFileSpec.Name, name):
		s.withheld++
		return
	case s.pattern == nil:
		s.add(text.VisibleLine(name))
		return
	}
	f, info, err := openIn(dir, filepath.Base(path))
	if err == nil {
		defer f.Close()
	}
	if err != nil || info.Size() > maxReadBytes {
		s.unread++
		return
	}
	// A binary file has no lines. Secrets are masked first, or a pattern could ask for them a character at a time.
	content, _ := readText(io.LimitReader(f, maxReadBytes), name, 0, encoding.Nop, func(r io.Reader) ([]byte, error) {
		return io.ReadAll(&redacting{from: bufio.NewReader(r), redactor: s.call.Secrets.StreamByLine()})
	})
	if pattern := s.pattern.String(); utf8.RuneCountInString(pattern) < len(pattern) && !utf8.ValidString(content) {
		s.undecoded++
	}
	number := 0
	for line := range strings.Lines(content) {
		number++
		line = strings.TrimRight(line, "\r\n")
		if at := s.pattern.FindStringIndex(line); at != nil && !s.add(fmt.Sprintf("%s:%d:%s", text.VisibleLine(name), number, around(line, at[0]))) {
			return
		}
	}
}

// around gives the part of a line that is shown for a match.
func around(line string, match int) string {
	if start := len(text.Head(line, max(match-maxShownLine/3, 0))); len(line) > maxShownLine && start > 0 {
		line = "…" + line[start:]
	}
	return text.Clip(text.Valid(line), maxShownLine)
}

func (s *search) add(line string) bool {
	s.room -= len(line) + 1
	if s.full = s.room < 0 && len(s.lines) > 0 || len(s.lines) == maxMatches; !s.full {
		s.lines = append(s.lines, line)
	}
	return !s.full
}

// ArgumentsFor gives the arguments, defaults included, of the read_file or list_dir that does what a search does with a path.
func ArgumentsFor(name, path string) map[string]any {
	if name == listDirSpec.Name {
		return map[string]any{"path": path, "depth": json.Number("1"), "include_ignored": false}
	}
	return map[string]any{"path": path, "offset": json.Number("1"), "limit": json.Number(strconv.Itoa(defaultLines)), "line_numbers": false}
}
