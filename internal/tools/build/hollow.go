package build

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"regexp"
	"slices"
	"strings"
)

// hollowed gives a source file without its code. As far as can be, its names stay and its functions return at
// once, so that a test fails by what it asserts, and not by its imports or its calls alone.
func hollowed(language Language, source string) string {
	switch language {
	case Go:
		return hollowGo(source)
	case Rust:
		return hollowRust(source)
	case Python:
		return hollowPython
	case JavaScript, TypeScript:
		return hollowNode(source)
	}
	return "#!/usr/bin/env bash\n"
}

// hollowPython has every name. What a call returns can be used in any way, but is false and equals nothing.
const hollowPython = `class _Nothing:
    def _any(self, *args, **kwargs):
        return _Nothing()

    __call__ = __getitem__ = __setitem__ = __enter__ = __exit__ = _any

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return _Nothing()

    def __bool__(self):
        return False

    def __iter__(self):
        return iter(())


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)
    return lambda *args, **kwargs: _Nothing()
`

// hollowCommonJS has every name too. "then" would make it a promise that never settles.
const hollowCommonJS = `if (typeof module === "object") {
  module.exports = new Proxy(function () {}, { get: (own, name) => (name in own || name === "then" ? own[name] : function () {}) });
}
`

var (
	moduleExport = regexp.MustCompile(`(?m)^export (?:(default)\b|(?:async )?(?:function\*?|const|let|var|class) (\w+))`)
	exportList   = regexp.MustCompile(`(?m)^export \{([^}]*)\}`)
)

func hollowNode(source string) string {
	var names []string
	for _, export := range moduleExport.FindAllStringSubmatch(source, -1) {
		names = append(names, export[1]+export[2])
	}
	for _, list := range exportList.FindAllStringSubmatch(source, -1) {
		for entry := range strings.SplitSeq(list[1], ",") {
			if words := strings.Fields(entry); len(words) > 0 {
				names = append(names, words[len(words)-1]) // In "a as b", the name is b.
			}
		}
	}
	if names == nil {
		return hollowCommonJS
	}
	slices.Sort(names)
	return "function nothing() {}\nexport { nothing as " + strings.Join(slices.Compact(names), ", nothing as ") + " };\n"
}

// hollowGo clears the package's variables, and has each function return zero values and an error. The old bodies
// stay behind that, since they are what uses the file's imports.
func hollowGo(source string) string {
	file, err := parser.ParseFile(token.NewFileSet(), "", source, parser.SkipObjectResolution)
	if err != nil {
		return source // The project compiles, so this is no part of it.
	}
	var out, clearing strings.Builder
	copied := 0
	insert := func(at token.Pos, text string) {
		offset := int(at - file.FileStart)
		out.WriteString(source[copied:offset] + text)
		copied = offset
	}
	insert(file.Name.End(), `; import (hollowErrors "errors"; hollowReflect "reflect")`)
	for _, declaration := range file.Decls {
		switch d := declaration.(type) {
		case *ast.FuncDecl:
			if d.Body != nil {
				failing := nameResults(d.Type.Results, insert)
				insert(d.Body.Lbrace+1, failing+"return;")
			}
		case *ast.GenDecl:
			for _, name := range variables(d) {
				fmt.Fprintf(&clearing, "hollowReflect.ValueOf(&%s).Elem().SetZero()\n", name)
			}
		}
	}
	return out.String() + source[copied:] + "\nfunc init() {\n_, _ = hollowErrors.New, hollowReflect.ValueOf\n" + clearing.String() + "}\n"
}

// nameResults makes a bare return possible. It gives the statements that set the results which are errors.
func nameResults(results *ast.FieldList, insert func(at token.Pos, text string)) (failing string) {
	if results == nil {
		return ""
	}
	if !results.Opening.IsValid() {
		insert(results.Pos(), " (")
		defer insert(results.End(), ")")
	}
	for i, field := range results.List {
		name := fmt.Sprint("hollow", i)
		if field.Names == nil {
			insert(field.Pos(), name+" ")
		} else {
			name = field.Names[0].Name
		}
		if kind, ok := field.Type.(*ast.Ident); ok && kind.Name == "error" && name != "_" {
			failing += name + ` = hollowErrors.New("the code is taken out");`
		}
	}
	return failing
}

func variables(d *ast.GenDecl) (names []string) {
	for _, spec := range d.Specs {
		if values, ok := spec.(*ast.ValueSpec); ok && d.Tok == token.VAR {
			for _, name := range values.Names {
				names = append(names, name.Name)
			}
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "_" })
}

var (
	rustModule = regexp.MustCompile(`(?m)^(?:pub )?mod \w+;`)
	rustTest   = regexp.MustCompile(`#\[(?:cfg\(test\)|(?:\w+::)?test)\]`)
	// rustSignature runs to the brace that opens a function. Only an array's type holds a semicolon before that.
	// It matches comments too, so that a function in a comment's test is left alone.
	rustSignature = regexp.MustCompile(`(?m)^\s*//.*|\b(?:const )?fn \w+\s*[<(](?:[^{;]|;\s*\w+\])*\{`)
	rustDefault   = regexp.MustCompile(`->\s*([iuf]\d+|[iu]size|bool|char|String|&('\w+ )?str|(Vec|Option|(Hash|BTree)(Map|Set))<[^()]*>)\s*\{$`)
	rustTextError = regexp.MustCompile(`->\s*Result<[^-]*,\s*String>\s*\{$`)
)

// hollowRust leaves the items that are marked as tests. Where it misreads the file, the result does not
// compile, which counts as tests that fail.
func hollowRust(source string) string {
	var out, modules, tests strings.Builder
	for rest := source; rest != ""; {
		var code, test string
		code, test, rest = cutRustTest(rest)
		out.WriteString(rustSignature.ReplaceAllStringFunc(code, returnAtOnce) + test)
		modules.WriteString(strings.Join(rustModule.FindAllString(code, -1), "\n") + "\n")
		tests.WriteString(test + "\n")
	}
	if out.String() != source {
		return out.String()
	}
	// With no function, what the file offers comes from a macro or another crate.
	return modules.String() + tests.String()
}

// returnAtOnce opens a Rust function with a return, or with a panic where no value of its type is known.
func returnAtOnce(signature string) string {
	exit := "unimplemented!()"
	switch {
	case strings.HasPrefix(strings.TrimSpace(signature), "//"):
		return signature
	case strings.HasPrefix(signature, "const "): // It may not call Default.
	case !strings.Contains(signature, "->"):
		exit = "return"
	case rustDefault.MatchString(signature):
		exit = "return Default::default()"
	case rustTextError.MatchString(signature):
		exit = "return Err(String::new())"
	}
	return signature + " if true { " + exit + "; }"
}

// cutRustTest cuts the source around the first item that is marked as a test.
func cutRustTest(source string) (before, test, after string) {
	mark := rustTest.FindStringIndex(source)
	if mark == nil {
		return source, "", ""
	}
	end := mark[1] + strings.IndexAny(source[mark[1]:]+";", "{;")
	if strings.HasPrefix(source[end:], "{") {
		end += cmp.Or(len(balanced(source[end:])), len(source))
	} else {
		end++
	}
	end = min(end, len(source))
	return source[:mark[0]], source[mark[0]:end], source[end:]
}
