package build

import (
	"cmp"
	"regexp"
	"strings"
)

// hollowPython lets any name be imported, so that a test does not fail by its imports alone.
const hollowPython = `def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*args, **kwargs):
        raise NotImplementedError(name)

    return missing
`

var (
	goPackage    = regexp.MustCompile(`(?m)^package \w+`)
	moduleExport = regexp.MustCompile(`(?m)^export (?:(default)\b|(?:async )?(?:function\*?|const|let|var|class) (\w+))`)
	rustModule   = regexp.MustCompile(`(?m)^(?:pub )?mod \w+;`)
	rustTest     = regexp.MustCompile(`#\[(?:cfg\(test\)|test)\]`)
)

// hollowed gives a source file without its code. shell is the scaffold that it began as, where that is needed to compile.
func hollowed(language Language, source, shell string) string {
	var out strings.Builder
	switch language {
	case Go:
		return cmp.Or(shell, goPackage.FindString(source)+"\n")
	case Python:
		return hollowPython
	case Bash:
		return "#!/usr/bin/env bash\n"
	case Rust:
		out.WriteString(shell)
		tests, code := splitRustTests(source)
		for _, declaration := range rustModule.FindAllString(code, -1) {
			if !strings.Contains(shell, declaration) {
				out.WriteString(declaration + "\n")
			}
		}
		out.WriteString(tests)
	case JavaScript, TypeScript:
		for _, export := range moduleExport.FindAllStringSubmatch(source, -1) {
			if export[1] != "" {
				out.WriteString("export default undefined;\n")
			} else {
				out.WriteString("export const " + export[2] + " = undefined;\n")
			}
		}
	}
	return out.String()
}

// splitRustTests parts the items that are marked as tests from the rest. Where it misreads the file, the result
// does not compile, which counts as tests that fail.
func splitRustTests(source string) (tests, code string) {
	for {
		mark := rustTest.FindStringIndex(source)
		if mark == nil {
			return tests, code + source
		}
		end := mark[1] + strings.IndexAny(source[mark[1]:]+";", "{;")
		if strings.HasPrefix(source[end:], "{") {
			end += len(balanced(source[end:]))
		} else {
			end++
		}
		if end > len(source) {
			return tests, code + source
		}
		tests, code, source = tests+source[mark[0]:end]+"\n", code+source[:mark[0]], source[end:]
	}
}
