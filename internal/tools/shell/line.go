package shell

import (
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// maxWords bounds the words of a line that are tried as paths.
const maxWords = 200

// reading is what a command line shows of the model's intent. It guards nothing: policy reads for itself.
type reading struct {
	// patch is set if the line is a patch, or calls apply_patch as a program.
	patch bool
	// pipeline is set if the line's exit code may be that of a pipeline's last command.
	pipeline bool
	// words are those whose text is known before the line runs.
	words []string
}

// patchLine matches the start of a command that is really a line of a patch, or apply_patch.
var patchLine = regexp.MustCompile(`(?m)^[ \t]*(\*\*\* *((Begin|End) Patch|(Add|Update|Delete) File:)|\*{15}$|diff --git |\+\+\+ |@@($|\s)|apply_?patch($|[\s<]))`)

// containsPatch reports whether a command of the line is such a start, also in a wrapper such as bash -c.
func containsPatch(line string) bool {
	if !patchHint.MatchString(line) {
		return false
	}
	return slices.ContainsFunc(policy.ReadLine(&tool.Shell{Line: line}).Commands, func(argv []string) bool {
		at := patchLine.FindStringIndex(strings.Join(argv[:min(len(argv), 4)], " "))
		return at != nil && at[0] == 0
	})
}

// patchHint spares most lines a second reading.
var patchHint = regexp.MustCompile(`\*\*\*|@@|apply_?patch`)

func readLine(line string) (r reading) {
	file, err := syntax.NewParser().Parse(strings.NewReader(line), "")
	if err != nil {
		return reading{patch: patchLine.MatchString(line)} // A shell runs the lines before the faulty one.
	}
	syntax.Walk(file, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.CallExpr:
			var start []string
			for _, word := range node.Args[:min(len(node.Args), 4)] {
				start = append(start, literal(word.Parts))
			}
			at := patchLine.FindStringIndex(strings.Join(start, " "))
			r.patch = r.patch || at != nil && at[0] == 0
		case *syntax.Word:
			if word := literal(node.Parts); word != "" && len(r.words) < maxWords {
				r.words = append(r.words, word)
			}
		}
		return true
	})
	r.patch = r.patch || containsPatch(line)
	r.pipeline = len(file.Stmts) > 0 && endsInPipe(file.Stmts[len(file.Stmts)-1])
	return r
}

func (r reading) refusal() error {
	if !r.patch {
		return nil
	}
	return tool.Invalid(`cmd holds a patch or calls apply_patch, which is a tool and not a program. Nothing was run. ` +
		`Call the tool apply_patch with the patch as "input"`)
}

// literal gives a word's text, or "" if the shell would have to expand it.
func literal(parts []syntax.WordPart) string {
	var word strings.Builder
	for _, part := range parts {
		var piece string
		switch part := part.(type) {
		case *syntax.Lit:
			piece = part.Value
		case *syntax.SglQuoted:
			piece = part.Value
		case *syntax.DblQuoted:
			piece = literal(part.Parts)
		case *syntax.ParamExp:
			if part.Param != nil && part.Param.Value == "HOME" {
				piece = "~"
			}
		}
		if piece == "" {
			return ""
		}
		word.WriteString(piece)
	}
	return word.String()
}

func endsInPipe(statement *syntax.Stmt) bool {
	if statement == nil || statement.Background || statement.Negated {
		return false
	}
	switch command := statement.Cmd.(type) {
	case *syntax.BinaryCmd:
		return command.Op == syntax.Pipe || command.Op == syntax.PipeAll || endsInPipe(command.Y)
	case *syntax.TimeClause:
		return endsInPipe(command.Stmt)
	case *syntax.Block:
		return len(command.Stmts) > 0 && endsInPipe(command.Stmts[len(command.Stmts)-1])
	}
	return false
}

// noteHidden tells the model of the hidden files that its line names, which it would take for empty or missing.
func (s *Shell) noteHidden(p *sandbox.Process, r reading, dir string) {
	for i, word := range r.words {
		if _, value, ok := strings.Cut(word, "="); ok && strings.HasPrefix(word, "-") {
			word = value
		}
		if word == "" || len(word) > 4096 {
			continue
		}
		pattern := word
		if !filepath.IsAbs(word) && !strings.HasPrefix(word, "~/") {
			pattern = dir + "/" + word
		}
		path := s.sandbox.Path(pattern)
		if i > 0 && r.words[i-1] == "cd" {
			dir = path
		}
		paths := []string{path}
		// A wildcard is followed in the last two names only, and matches a leading dot only if it has one.
		if name := filepath.Base(path); strings.HasPrefix(name, ".") && !strings.ContainsAny(filepath.Dir(filepath.Dir(path)), "*?[") {
			matches, _ := filepath.Glob(path) // A word that is no pattern matches nothing.
			paths = append(paths, matches...)
		}
		if slices.ContainsFunc(paths, p.Hides) {
			p.Note(`%q is hidden by the sandbox, since it may hold credentials: commands find it empty or missing, and cannot change it. `+
				`The operator can open it with sandbox.read.`, word)
		}
	}
}

// pipeNote says that a command failed although its pipeline's exit code is 0, or is "".
func (c *command) pipeNote() string {
	codes := c.PipeCodes()
	if !c.pipeline || c.ExitCode() != 0 {
		return ""
	}
	const brokenPipe = 141 // A reader such as head had enough.
	var numbers []string
	failed := false
	for _, code := range codes[:min(len(codes), maxWords)] {
		n, _ := strconv.Atoi(code)
		numbers, failed = append(numbers, strconv.Itoa(n)), failed || n != 0 && n != brokenPipe
	}
	if !failed {
		return ""
	}
	return "The pipe hides a failure: its commands exited with " + strings.Join(numbers, ", ") + ", and the exit code is only the last one's. " +
		"Start the line with `set -o pipefail;` to make it fail."
}
