package build

import (
	"path/filepath"
	"slices"
	"strings"
)

// scaffoldFor gives a project that compiles, has no tests, and does nothing yet.
func scaffoldFor(need *requirement) (files map[string]string, entry string) {
	name := strings.ToLower(need.Name)
	identifier := packageName(name)
	kind := map[Type]int{Library: 1, WebService: 2}[need.Type]
	pick := func(program, library, service string) string { return [...]string{program, library, service}[kind] }
	const mark = stubMark + " with the implementation, and delete this line.\n"
	var source string
	switch need.Language {
	case Go:
		files = map[string]string{"go.mod": "module local/" + identifier + "\n\ngo 1.22\n"}
		entry, source = pick("main.go", "lib.go", "main.go"), pick(
			"package main\n\nfunc main() {\n\t// "+mark+"}\n",
			"package "+identifier+"\n\n// "+mark,
			"package main\n\nimport (\n\t\"log\"\n\t\"net/http\"\n\t\"os\"\n)\n\nfunc main() {\n\tmux := http.NewServeMux()\n\t// "+mark+
				"\tlog.Fatal(http.ListenAndServe(\"127.0.0.1:\"+os.Getenv(\"PORT\"), mux))\n}\n")
	case Rust:
		files = map[string]string{"Cargo.toml": "[package]\nname = \"" + identifier + "\"\nversion = \"0.1.0\"\nedition = \"2021\"\n\n[workspace]\n\n[dependencies]\n"}
		program := "fn main() {\n    // " + mark + "}\n"
		entry, source = pick("src/main.rs", "src/lib.rs", "src/main.rs"), pick(program, "// "+mark, program)
	case Python:
		files = map[string]string{"requirements.txt": ""}
		program := "#!/usr/bin/env python3\n\n\ndef main() -> None:\n    # " + mark + "    pass\n\n\nif __name__ == \"__main__\":\n    main()\n"
		entry, source = pick("main.py", identifier+".py", "main.py"), pick(program, "# "+mark, program)
	case JavaScript, TypeScript:
		program := "#!/usr/bin/env node\n\nfunction main() {\n  // " + mark + "}\n\nif (require.main === module) main();\n"
		entry, source = "index.js", pick(program, "// "+mark, program)
		rest := `"main": "index.js",
  "scripts": {"test": "node --test"}`
		files = map[string]string{}
		if need.Language == TypeScript {
			entry, source, rest = "src/index.ts", source+"\nexport {};\n", `"main": "dist/index.js",
  "scripts": {"build": "rm -rf dist && tsc", "test": "cd dist && node --test"},
  "devDependencies": {"@types/node": "^20", "typescript": "^5"}`
			files["tsconfig.json"] = `{
  "compilerOptions": {"target": "es2022", "module": "nodenext", "strict": true, "declaration": true, "skipLibCheck": true, "rootDir": "src", "outDir": "dist"},
  "include": ["src"]
}
`
		}
		files["package.json"] = "{\n  \"name\": \"" + name + "\",\n  \"version\": \"0.1.0\",\n  " + rest + "\n}\n"
	case Bash:
		program := "#!/usr/bin/env bash\nset -euo pipefail\n\n# " + mark
		files, entry, source = map[string]string{}, pick("main.sh", "lib.sh", ""), pick(program, "#!/usr/bin/env bash\n\n# "+mark, "")
	}
	files[entry] = source
	return files, entry
}

// taken are names that a package cannot have in Go, Rust or Python, or that would hide one it needs.
const taken = ` as async await break case chan class const continue core crate def default defer del deps do else enum examples except fn for from func
	go goto if impl import in interface is json lambda let loop main map match math mod move os package pass pub pytest random range re ref return
	select self static std string struct super switch sys test time trait try type types typing use var while with yield build `

func packageName(name string) string {
	name = strings.ReplaceAll(name, "-", "_")
	if slices.Contains(strings.Fields(taken), name) || isTest(name+".py") {
		return "my_" + name + "_pkg"
	}
	return name
}

func (j *job) scaffold() error {
	if j.need.Capabilities != nil {
		j.recipe.files["capabilities.json"] = string(j.need.Capabilities) + "\n"
	}
	for name, content := range j.recipe.files {
		if err := j.root.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			return err
		}
		if err := j.root.WriteFile(name, []byte(content), 0o644); err != nil {
			return err
		}
	}
	return nil
}
