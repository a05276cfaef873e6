package policy

import (
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// This file knows where Bash runs text that does not look like a command. Arithmetic is the usual
// way: it evaluates a variable's value, and an array index in that may hold a substitution.

var (
	// activeName matches the variables whose value a shell runs, evaluates or takes options from.
	activeName = regexp.MustCompile(`^(BASH.*|ENV|PS[0-4]|PROMPT_COMMAND|SHELLOPTS|POSIXLY_CORRECT|S?RANDOM|OPTIND|HISTCMD|SECONDS|MAILCHECK|DIRSTACK|PIPESTATUS|GROUPS|COPROC)$`)
	// plainOption matches the options of declare and its kin that make no array, integer or reference.
	plainOption = regexp.MustCompile(`^[-+][xrgfp]+$`)
	digits      = regexp.MustCompile(`^\d+$`)
)

// evaluatesText reports whether a piece of syntax may run a command that is not written as one.
func evaluatesText(node syntax.Node) bool {
	switch n := node.(type) {
	case *syntax.ArithmCmd, *syntax.ArithmExp, *syntax.LetClause, *syntax.CStyleLoop, *syntax.ArrayExpr, *syntax.ExtGlob:
		return true
	case *syntax.BinaryTest:
		arithmetic := slices.Contains([]syntax.BinTestOperator{syntax.TsEql, syntax.TsNeq, syntax.TsLeq, syntax.TsGeq, syntax.TsLss, syntax.TsGtr}, n.Op)
		return arithmetic && (!isDigits(n.X) || !isDigits(n.Y))
	case *syntax.UnaryTest:
		return n.Op == syntax.TsVarSet
	case *syntax.ParamExp:
		return n.Excl || n.Index != nil || n.Slice != nil || n.Exp != nil || n.Repl != nil
	case *syntax.Assign:
		if n.Name == nil {
			return n.Value == nil || !plainOption.MatchString(n.Value.Lit())
		}
		return n.Index != nil || activeName.MatchString(n.Name.Value)
	case *syntax.WordIter:
		return activeName.MatchString(n.Name.Value)
	case *syntax.Redirect:
		// Bash expands the word after >& a second time.
		return n.N != nil && !digits.MatchString(n.N.Value) || n.Op == syntax.DplOut && !digits.MatchString(n.Word.Lit()) && n.Word.Lit() != "-"
	}
	return false
}

func isDigits(e syntax.TestExpr) bool {
	w, ok := e.(*syntax.Word)
	return ok && digits.MatchString(w.Lit())
}

// builtinEvaluates reports whether a command is a builtin that may do so with these arguments.
func (l *Line) builtinEvaluates(argv []string) bool {
	args := argv[1:]
	activeWord := func(word string) bool {
		return l.isGlob(word) || strings.Contains(word, "[") || activeName.MatchString(strings.TrimLeft(word, "-abcdefghijklmnopqrstuvwxyz"))
	}
	switch argv[0] {
	case "declare", "typeset", "local", "export", "readonly", "let":
		return len(args) > 0 // Only where the parser did not know it, as after "command".
	case "read":
		return slices.ContainsFunc(args, activeWord) || slices.ContainsFunc(args, func(word string) bool { return isOption(word, "a") })
	case "unset", "getopts", "wait":
		return slices.ContainsFunc(args, activeWord)
	case "printf":
		return len(args) > 0 && (l.isGlob(args[0]) || strings.HasPrefix(args[0], "-v"))
	case "test", "[":
		return slices.Contains(args, "-v") || slices.ContainsFunc(args, l.isGlob)
	case "jobs":
		return slices.ContainsFunc(args, func(word string) bool { return l.isGlob(word) || isOption(word, "x") })
	case "set":
		return slices.ContainsFunc(args, func(word string) bool {
			return l.isGlob(word) || isOption(word, "kH") || slices.Contains([]string{"keyword", "history", "histexpand", "posix"}, word)
		})
	case "hash", "enable", "mapfile", "readarray", "compgen", "complete", "bind", "fc", "shopt":
		return true
	}
	return false
}

func isOption(word, letters string) bool {
	return strings.HasPrefix(word, "-") && strings.ContainsAny(word, letters)
}

var (
	// splitOperator matches a line continuation that may cut an operator in two. A shell joins the halves first.
	splitOperator = regexp.MustCompile(`[$<>&|;(){}\[\]!=-]\\\n`)
	// commonEscapes matches the inside of a $'…' that has no rare escape, and none for a NUL.
	commonEscapes = regexp.MustCompile(`^([^\\]|\\[abefnrtv\\'"]|\\x[1-7][[:xdigit:]]|\\033)*$`)
)

// misparsed reports whether the parser is known to read a piece of syntax differently from Bash.
func misparsed(source string, node syntax.Node) bool {
	switch n := node.(type) {
	case *syntax.Comment:
		return strings.HasSuffix(strings.TrimSuffix(n.Text, "\n"), `\`)
	case *syntax.SglQuoted:
		return n.Dollar && !commonEscapes.MatchString(n.Value)
	case *syntax.CmdSubst:
		return n.Backquotes
	case *syntax.Redirect:
		return n.Hdoc != nil && !quoted(n.Word) && strings.Contains(written(source, n.Hdoc), "\\\n")
	}
	return false
}

func quoted(w *syntax.Word) bool { return w.Lit() == "" || strings.Contains(w.Lit(), `\`) }
