package policy

import (
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/pattern"
	"mvdan.cc/sh/v3/syntax"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// A line past these limits counts as one that cannot be read.
const (
	maxLineBytes = 256 << 10
	maxWrapping  = 8
	// maxParsedBytes counts nested scripts too.
	maxParsedBytes = 4 * maxLineBytes
)

// standIn takes the place of a carriage return while a line is parsed. The parser would take that for
// white space, and to a shell it is a letter like any other.
const standIn = "\uE00D"

// Line is what can be told of a command line without running it.
type Line struct {
	// Commands holds the argv of each simple command, without the wrappers that only run another.
	// This is what a rule or grant must cover to allow the line.
	Commands [][]string
	// Suspects holds those, their wrappers, and each again under its program's base name.
	// Any of them can make a rule deny or ask.
	Suspects [][]string
	// Readable says that nothing else will run, and that each word is known.
	Readable bool
	// Plain says that the line sets no variable and redirects into no file.
	Plain bool

	// globs holds the words that the shell may replace with the names of files.
	globs  map[string]bool
	parsed int
}

func (l Line) isGlob(word string) bool { return l.globs[word] }

// respelled gives commands with "prod" for an argument such as "./prod/", or nil if there is none such.
func respelled(written [][]string) [][]string {
	commands, changed := make([][]string, len(written)), false
	for i, argv := range written {
		commands[i] = slices.Clone(argv)
		for j, word := range argv[1:] {
			commands[i][j+1] = cleaned(word)
			changed = changed || commands[i][j+1] != word
		}
	}
	if !changed {
		return nil
	}
	return commands
}

// climbs reports whether an argument leaves a folder that it has named, as "tmp/../prod" does.
func climbs(argv []string) bool {
	return slices.ContainsFunc(argv[1:], func(word string) bool { return strings.Contains(word+"/", "/../") })
}

// cleaned leaves alone a word that is more likely an address, an option or a pattern of Go's than a path.
func cleaned(word string) string {
	if word == "" || word[0] == '-' || strings.Contains(word, ":") || strings.HasSuffix(word, "/...") {
		return word
	}
	return path.Clean(word)
}

// ReadLine reads a shell call. A nil shell has no commands.
func ReadLine(shell *tool.Shell) Line {
	l := Line{Readable: true, Plain: true}
	if shell == nil {
		return l
	}
	l.globs = map[string]bool{}
	l.script(shell.Line, shell.POSIX, 0)
	l.Readable = l.Readable && !shell.Opaque && len(l.Commands) > 0
	return l
}

// StartsWith reports whether the line is readable and each of its commands starts with the words.
func (l Line) StartsWith(words []string) bool {
	return l.Readable && len(l.Commands) > 0 && !slices.ContainsFunc(l.Commands, func(argv []string) bool {
		return len(argv) < len(words) || !slices.Equal(argv[:len(words)], words)
	})
}

// script reads source as Bash does. With posix set, a plain POSIX shell must read it the same way.
func (l *Line) script(source string, posix bool, depth int) {
	first := len(l.Suspects)
	l.parse(source, syntax.LangBash, depth)
	if !posix {
		return
	}
	other := Line{Readable: true, Plain: true, globs: l.globs, parsed: l.parsed}
	other.parse(source, syntax.LangPOSIX, depth)
	l.parsed = other.parsed
	l.Plain = l.Plain && other.Plain
	if !other.Readable || !slices.EqualFunc(l.Suspects[first:], other.Suspects, slices.Equal) {
		l.Readable = false
		l.Suspects = append(l.Suspects, other.Suspects...)
	}
}

func (l *Line) parse(source string, language syntax.LangVariant, depth int) {
	l.parsed += len(source)
	if len(source) > maxLineBytes || l.parsed > maxParsedBytes {
		l.Readable = false
		return
	}
	if strings.ContainsAny(source, "\x00"+standIn) || splitOperator.MatchString(source) {
		l.Readable = false
	}
	source = strings.ReplaceAll(source, "\r", standIn)
	parser := syntax.NewParser(syntax.Variant(language), syntax.KeepComments(true))
	// A shell runs the statements that come before a syntax error, so those count.
	for stmt, err := range parser.StmtsSeq(strings.NewReader(source)) {
		if err != nil {
			l.Readable = false
			return
		}
		syntax.Walk(stmt, func(node syntax.Node) bool {
			l.Readable = l.Readable && !evaluatesText(node) && !misparsed(source, node)
			l.visit(source, node, depth)
			return true
		})
	}
}

func (l *Line) visit(source string, node syntax.Node, depth int) {
	switch n := node.(type) {
	case *syntax.CallExpr:
		argv := make([]string, len(n.Args))
		for i, w := range n.Args {
			argv[i] = strings.ReplaceAll(l.word(source, w), standIn, "\r")
			if hasGlob(w) {
				l.globs[argv[i]], l.globs[cleaned(argv[i])] = true, true
			}
		}
		l.command(argv, depth)
	case *syntax.DeclClause:
		l.command([]string{n.Variant.Value}, depth)
	case *syntax.Assign, *syntax.ForClause, *syntax.TestClause, *syntax.CoprocClause:
		l.Plain = false
	case *syntax.Redirect:
		l.Plain = l.Plain && harmless(n)
	}
}

// harmless reports whether a redirection writes to no file and opens no connection.
func harmless(r *syntax.Redirect) bool {
	target := r.Word.Lit()
	switch r.Op {
	case syntax.DplIn, syntax.Hdoc, syntax.DashHdoc, syntax.WordHdoc:
		return true
	case syntax.RdrIn:
		name, ok := literal(r.Word)
		return ok && !strings.HasPrefix(name, "/dev/tcp/") && !strings.HasPrefix(name, "/dev/udp/")
	default:
		return target == "/dev/null" || r.Op == syntax.DplOut && (target == "1" || target == "2")
	}
}

// word gives a word's value. One that only the running shell can know is given as it was written.
func (l *Line) word(source string, w *syntax.Word) string {
	if value, ok := literal(w); ok {
		return value
	}
	l.Readable = false
	// Nested substitutions would make whole copies quadratic.
	whole := written(source, w)
	return whole[:min(len(whole), 4096)]
}

func written(source string, node syntax.Node) string {
	end := min(int(node.End().Offset()), len(source))
	return source[min(int(node.Pos().Offset()), end):end]
}

func literal(w *syntax.Word) (string, bool) {
	if !static(w.Parts) || hasBraces(w) {
		return "", false
	}
	fields, err := expand.Fields(&expand.Config{}, w)
	if err != nil || len(fields) != 1 {
		return "", false
	}
	return fields[0], true
}

func hasGlob(w *syntax.Word) bool {
	var unquoted strings.Builder
	for _, part := range w.Parts {
		if lit, ok := part.(*syntax.Lit); ok {
			unquoted.WriteString(lit.Value)
		}
	}
	return pattern.HasMeta(unquoted.String(), 0) || strings.Contains(unquoted.String(), "[") && strings.Contains(unquoted.String(), "]")
}

func hasBraces(w *syntax.Word) bool {
	split := *w
	syntax.SplitBraces(&split)
	return slices.ContainsFunc(split.Parts, func(p syntax.WordPart) bool { _, ok := p.(*syntax.BraceExp); return ok })
}

func static(parts []syntax.WordPart) bool {
	for _, part := range parts {
		switch p := part.(type) {
		case *syntax.Lit, *syntax.SglQuoted:
		case *syntax.DblQuoted:
			if !static(p.Parts) {
				return false
			}
		default:
			return false
		}
	}
	return true
}

func (l *Line) command(argv []string, depth int) {
	if len(argv) == 0 {
		return
	}
	program := path.Base(argv[0])
	l.suspect(argv)
	// Bash takes "--" after its keyword time for the end of options.
	if depth > maxWrapping || argv[0] == "--" || argv[0] != "[" && strings.ContainsAny(argv[0], "*?[") {
		l.Readable = false
		return
	}
	w := unwrap(program, argv[1:])
	l.Readable = l.Readable && !w.opaque && !l.builtinEvaluates(argv) && !l.globShifts(argv, w)
	l.Plain = l.Plain && !w.assigns
	// A program such as ./env could be anything.
	known := slices.Contains([]string{program, "/bin/" + program, "/usr/bin/" + program}, argv[0])
	if !w.transparent || !known {
		l.Commands = append(l.Commands, argv)
	}
	if w.script != "" {
		l.script(w.script, w.posix, depth+1)
	}
	for _, inner := range w.inner {
		l.command(inner, depth+1)
	}
	for _, possible := range w.possible {
		l.suspect(possible)
	}
}

func (l *Line) suspect(argv []string) {
	l.Suspects = append(l.Suspects, argv)
	if program := path.Base(argv[0]); program != argv[0] {
		l.Suspects = append(l.Suspects, append([]string{program}, argv[1:]...))
	}
}

// globShifts reports whether a glob among a wrapper's own words could change what it runs.
func (l *Line) globShifts(argv []string, w wrapped) bool {
	if len(w.inner) > 0 {
		argv = argv[:len(argv)-len(w.inner[0])]
	}
	return (w.transparent || len(w.inner) > 0 || w.launches) && slices.ContainsFunc(argv, l.isGlob)
}
