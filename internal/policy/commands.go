package policy

import (
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// A line past these limits counts as one that cannot be read.
const (
	maxLineBytes = 256 << 10
	maxWrapping  = 8
)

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
}

// ReadLine reads a shell call. A nil shell has no commands.
func ReadLine(shell *tool.Shell) Line {
	l := Line{Readable: true, Plain: true}
	if shell == nil {
		return l
	}
	l.script(shell.Line, 0)
	l.Readable = l.Readable && !shell.Opaque && len(l.Commands) > 0
	return l
}

// StartsWith reports whether the line is readable and each of its commands starts with the words.
func (l Line) StartsWith(words []string) bool {
	return l.Readable && len(l.Commands) > 0 && !slices.ContainsFunc(l.Commands, func(argv []string) bool {
		return len(argv) < len(words) || !slices.Equal(argv[:len(words)], words)
	})
}

func (l *Line) script(source string, depth int) {
	if len(source) > maxLineBytes {
		l.Readable = false
		return
	}
	// A shell runs the statements that come before a syntax error, so those count.
	for stmt, err := range syntax.NewParser().StmtsSeq(strings.NewReader(source)) {
		if err != nil {
			l.Readable = false
			return
		}
		syntax.Walk(stmt, func(node syntax.Node) bool {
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
			argv[i] = l.word(source, w)
		}
		l.command(argv, depth)
	case *syntax.DeclClause:
		l.command([]string{n.Variant.Value}, depth)
	case *syntax.Assign, *syntax.ForClause:
		l.Plain = false
	case *syntax.ArithmCmd, *syntax.ArithmExp, *syntax.LetClause, *syntax.TestClause:
		l.Plain = false // Arithmetic can assign.
	case *syntax.Redirect:
		reads := slices.Contains([]syntax.RedirOperator{syntax.RdrIn, syntax.DplIn, syntax.Hdoc, syntax.DashHdoc, syntax.WordHdoc}, n.Op)
		target := n.Word.Lit()
		l.Plain = l.Plain && (reads || target == "/dev/null" || n.Op == syntax.DplOut && (target == "1" || target == "2"))
	}
}

// word gives a word's value. One that only the running shell can know is given as it was written.
func (l *Line) word(source string, w *syntax.Word) string {
	if static(w.Parts) && !hasBraces(w) {
		if fields, err := expand.Fields(&expand.Config{}, w); err == nil && len(fields) == 1 {
			return fields[0]
		}
	}
	l.Readable = false
	end := min(int(w.End().Offset()), len(source))
	// Nested substitutions would make whole copies quadratic.
	start := min(int(w.Pos().Offset()), end)
	return source[start:min(end, start+4096)]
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
	l.Suspects = append(l.Suspects, argv)
	if program != argv[0] {
		l.Suspects = append(l.Suspects, append([]string{program}, argv[1:]...))
	}
	if depth > maxWrapping || argv[0] != "[" && strings.ContainsAny(argv[0], "*?[") {
		l.Readable = false
		return
	}
	w := unwrap(program, argv[1:])
	l.Readable = l.Readable && !w.opaque
	l.Plain = l.Plain && !w.assigns
	// A program such as ./env could be anything.
	known := program == argv[0] || slices.Contains([]string{"/bin", "/usr/bin"}, path.Dir(argv[0]))
	if !w.transparent || !known {
		l.Commands = append(l.Commands, argv)
	}
	if w.script != "" {
		l.script(w.script, depth+1)
	}
	for _, inner := range w.inner {
		l.command(inner, depth+1)
	}
}
