package repocheck

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

// privateCodes steer the chain, and never reach a caller.
var privateCodes = []string{`"again"`, `"context_ended"`}

// sources gives the text of the product's files with that ending under the folders, by path.
func sources(t *testing.T, ending string, dirs ...string) map[string]string {
	all := map[string]string{}
	root := os.DirFS(st.Root())
	for _, dir := range dirs {
		st.Must(t, fs.WalkDir(root, dir, func(path string, _ fs.DirEntry, err error) error {
			forTests := strings.HasSuffix(path, "_test.go") || strings.Contains(path, "/testdata/") || under(path, "internal/testing/sidecartest")
			if err != nil || forTests || !strings.HasSuffix(path, ending) {
				return err
			}
			data, err := fs.ReadFile(root, path)
			all[path] = string(data)
			return err
		}))
	}
	return all
}

// captures gives the first group of each match of pattern in the texts.
func captures(pattern string, texts ...string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(strings.Join(texts, "\n"), -1) {
		found = append(found, match[1])
	}
	return found
}

// indexed gives the words that fit pattern in the first column of the index.
func indexed(t *testing.T, pattern string) []string {
	page := pages(t)[filepath.Join(st.Root(), "docs", "errors.md")]
	return captures("`("+pattern+")`", captures(`(?m)^\|(.*?)\|`, page)...)
}

func wantAllIn(t *testing.T, words, in []string, complaint string) {
	t.Helper()
	st.Equal(t, "some were found", len(words) > 0, true)
	for _, word := range words {
		if !slices.Contains(in, word) {
			t.Errorf("%s %s", word, complaint)
		}
	}
}

func TestIndexListsExactlyTheErrorCodes(t *testing.T) {
	goFiles := sources(t, ".go", "internal", "clients/go")
	constants := captures(`(?m)^\tCode\w+ += "(\w+)"`, goFiles["internal/tool/codes.go"])
	listed := indexed(t, "[a-z_]+")
	wantAllIn(t, constants, listed, "is not in docs/errors.md")
	wantAllIn(t, listed, constants, "is not in internal/tool/codes.go")
	st.Equal(t, "rows for each code", len(listed), len(constants))

	python := slices.Collect(maps.Values(sources(t, ".py", "clients/python/src")))
	inPython := captures(`(?:\bcode ?=+ ?|\brefuse\(\w+, |_HANDED_BACK = )"(\w+)"`, python...)
	wantAllIn(t, inPython, listed, "is a code of the Python client, and is not in docs/errors.md")

	names := captures(`(?m)^\t(Code\w+) += `, goFiles["internal/tool/codes.go"])
	delete(goFiles, "internal/tool/codes.go")
	delete(goFiles, "clients/go/codes.go")
	used := captures(`\b(Code[A-Z]\w+)`, slices.Collect(maps.Values(goFiles))...)
	for i, name := range names {
		if !slices.Contains(used, name) && !slices.Contains(inPython, constants[i]) {
			t.Errorf("nothing uses %s", name)
		}
	}
}

func TestIndexListsExactlyTheReasonsOfFaults(t *testing.T) {
	server := slices.Collect(maps.Values(sources(t, ".go", "internal/serve/server")))
	reasons := captures(`(?:codes\.\w+|withInfo\(\w+), "([A-Z_]+)"`, server...)
	listed := indexed(t, "[A-Z_]+")
	wantAllIn(t, reasons, listed, "is not in docs/errors.md")
	wantAllIn(t, listed, reasons, "is no reason that internal/serve/server gives")
}

var codeName = regexp.MustCompile(`^(code|code[A-Z]\w*|Code|GetCode)$`)

// lastName gives "c" for c, a.b.c and a.c().
func lastName(e ast.Expr) string {
	switch e := e.(type) {
	case *ast.Ident:
		return e.Name
	case *ast.SelectorExpr:
		return e.Sel.Name
	case *ast.CallExpr:
		return lastName(e.Fun)
	}
	return ""
}

func isCode(e ast.Expr) bool { return codeName.MatchString(lastName(e)) }

// codePlace gives the position of the parameter or result that is named code, or -1.
func codePlace(fields *ast.FieldList) int {
	var names []*ast.Ident
	if fields != nil {
		for _, field := range fields.List {
			names = append(names, field.Names...)
		}
	}
	return slices.IndexFunc(names, func(name *ast.Ident) bool { return name.Name == "code" })
}

// literalCodes finds the string literals that are passed as, returned as, assigned to or compared
// with a code. It goes by names: a function of this package or of tool with a parameter named code,
// and a field or variable of that name.
func literalCodes(files []*ast.File, ofTool map[string]int) (found []*ast.BasicLit) {
	takers := codeTakers(files, "")
	note := func(list []ast.Expr, i int) {
		if i < 0 || i >= len(list) {
			return
		}
		if literal, ok := list[i].(*ast.BasicLit); ok && literal.Kind == token.STRING && literal.Value != `""` {
			found = append(found, literal)
		}
	}
	returned := -1
	visit := func(node ast.Node) bool {
		switch n := node.(type) {
		case *ast.FuncDecl:
			returned = codePlace(n.Type.Results)
		case *ast.ReturnStmt:
			note(n.Results, returned)
		case *ast.CallExpr:
			if place, ok := takers[lastName(n.Fun)]; ok {
				note(n.Args, place)
			}
			if selector, ok := n.Fun.(*ast.SelectorExpr); ok {
				if place, ok := ofTool[lastName(selector.X)+"."+selector.Sel.Name]; ok {
					note(n.Args, place)
				}
			}
		case *ast.AssignStmt:
			note(n.Rhs, slices.IndexFunc(n.Lhs, isCode))
		case *ast.ValueSpec:
			note(n.Values, slices.IndexFunc(n.Names, func(name *ast.Ident) bool { return isCode(name) }))
		case *ast.KeyValueExpr:
			if isCode(n.Key) {
				note([]ast.Expr{n.Value}, 0)
			}
		case *ast.BinaryExpr:
			if isCode(n.X) && (n.Op == token.EQL || n.Op == token.NEQ) {
				note([]ast.Expr{n.Y}, 0)
			}
		case *ast.SwitchStmt:
			for _, clause := range n.Body.List {
				if values := clause.(*ast.CaseClause).List; isCode(n.Tag) {
					for i := range values {
						note(values, i)
					}
				}
			}
		}
		return true
	}
	for _, file := range files {
		ast.Inspect(file, visit)
	}
	return found
}

// codeTakers gives, by name, the position of the code among the parameters of each function that takes one.
func codeTakers(files []*ast.File, prefix string) map[string]int {
	takers := map[string]int{}
	for _, file := range files {
		for _, declaration := range file.Decls {
			f, ok := declaration.(*ast.FuncDecl)
			// Any other Errorf is fmt's, which has no code.
			if ok && codePlace(f.Type.Params) >= 0 && prefix+f.Name.Name != "Errorf" {
				takers[prefix+f.Name.Name] = codePlace(f.Type.Params)
			}
		}
	}
	return takers
}

func TestErrorCodesAreConstants(t *testing.T) {
	positions := token.NewFileSet()
	packages := map[string][]*ast.File{}
	for path, source := range sources(t, ".go", "internal", "cmd", "clients/go") {
		file, err := parser.ParseFile(positions, path, source, parser.SkipObjectResolution)
		st.Must(t, err)
		packages[filepath.Dir(path)] = append(packages[filepath.Dir(path)], file)
	}
	ofTool := codeTakers(packages["internal/tool"], "tool.")
	for _, files := range packages {
		for _, literal := range literalCodes(files, ofTool) {
			if !slices.Contains(privateCodes, literal.Value) {
				t.Errorf("%s: %s is used as a code; use a constant of internal/tool/codes.go", positions.Position(literal.Pos()), literal.Value)
			}
		}
	}
}

func TestCodeRuleCatchesEachUseOfALiteral(t *testing.T) {
	const source = `package p
const codeGone = "1"
func refuse(code, why string) {}
func ended() (code, why string) { return "2", "no" }
func f() {
	refuse("3", "no")
	tool.Errorf(tool.Timeout, "4", "no")
	fmt.Errorf("no", "no")
	e := tool.Error{Code: "5", Message: "no"}
	e.Message, e.Code = "no", "6"
	_ = r.GetError().GetCode() != "7"
	switch e.Code { case tool.CodeTimeout, "8": }
}`
	file, err := parser.ParseFile(token.NewFileSet(), "", source, 0)
	st.Must(t, err)
	var found []string
	for _, literal := range literalCodes([]*ast.File{file}, map[string]int{"tool.Errorf": 1}) {
		found = append(found, strings.Trim(literal.Value, `"`))
	}
	st.Equal(t, "the literals", strings.Join(found, ""), "12345678")
}
