package build

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/tools/wasm/guest"
)

func (j *job) analysisPrompt() string {
	installed := slices.DeleteFunc(slices.Clone(languages), func(l Language) bool { return missing(Library, l) != "" })
	examples := draftExamples
	if len(j.Examples) > 0 {
		examples = "The caller has given examples, which will be run on the software, so it cannot be a library."
	}
	return fmt.Sprintf(`You turn a description of software into a requirement. Answer with one JSON object:
{"name": "short_snake_case", "description": "all that it must do", "software_type": "...", "language": "...",
 "input_spec": "what it takes", "output_spec": "what it gives", "dependencies": [], "capabilities": {}}

software_type is one of %v. A tool that an agent or model will call is a wasm_tool, unless the description asks for something else.
language is one of %v.
dependencies lists packages. Prefer none.
capabilities is only for a wasm_tool, which can do nothing but compute unless it is granted more. Ask for the least that it needs, most often {}. All the keys:
%s
%s

%s`, types, installed, guest.CapabilitiesExample, j.describeSecrets(), examples)
}

const draftExamples = `Add the key "examples", with four that differ: [{"args": [], "input": "...", "output": "..."}]. The sidecar will run them on the software.
For a wasm_tool, input is its arguments as a JSON object, and output its answer. For a program, they are its standard input and output; it starts in an empty folder and must exit with 0.
For a web_service, args is the method and the path, and input and output are the bodies. Fix the exact formats in input_spec and output_spec.
Give none for a library, or where the answer depends on the time, chance, files or the network.`

func (b *Builder) describeSecrets() string {
	secrets := b.o.Secrets()
	if len(secrets) == 0 {
		return "No secrets are configured, so a tool can use none."
	}
	var list []string
	for _, name := range slices.Sorted(maps.Keys(secrets)) {
		list = append(list, fmt.Sprintf("%s for the hosts %v", name, secrets[name]))
	}
	return "These are the only secrets that are configured: " + shorten(strings.Join(list, "; "), 4<<10) + "."
}

// describeExamples lists the examples that the model may see.
func (j *job) describeExamples() string {
	var list strings.Builder
	hidden := false
	for i, e := range j.record.Examples {
		hidden = hidden || e.Hidden
		if !e.Hidden {
			fmt.Fprintf(&list, "Example %d: %s\n", i+1, e)
		}
	}
	shown := shorten(list.String(), maxResultBytes)
	if hidden {
		shown += "There are hidden examples, which you are not shown, so the code must work for any input.\n"
	}
	if shown == "" {
		return ""
	}
	return "\nThe sidecar will run these examples on what you build:\n" + shown
}

func (j *job) describe() string {
	var prompt strings.Builder
	prompt.WriteString(j.Description)
	for _, fixed := range [][2]string{{"name", j.Name}, {"software_type", string(j.Type)}, {"language", string(j.Language)}} {
		if fixed[1] != "" {
			fmt.Fprintf(&prompt, "\n\nThe %s must be %s.", fixed[0], fixed[1])
		}
	}
	prompt.WriteString(j.describeExamples())
	return prompt.String()
}

const anywhere = " The sidecar starts it from an empty folder, with the project's own folder read-only."

var typeAdvice = map[Type]string{
	CLIBinary:  "It is a command-line program." + anywhere,
	Script:     "It is a script." + anywhere,
	Library:    "It is a library.",
	WebService: "It is an HTTP service. It must listen on 127.0.0.1 at the port in the variable PORT, and answer GET / with a status below 500." + anywhere,
	WASMTool: `It is a WebAssembly tool that a model will call with JSON. In the entry file, fill in the description, the JSON Schema, the types and run.
Give the schema an "examples" list with one whole set of arguments: the sidecar loads the tool and calls it with them. Return errors; do not panic.
The tool has no files, network or environment of its own, only these host functions. Under unit tests they refuse, so keep the logic apart from them.

` + guest.WIT + `
capabilities.json says what the host functions may do. The operator must approve anything in it, so ask for the least. All its keys:
` + guest.CapabilitiesExample,
}

func (j *job) systemPrompt() string {
	checks := "  " + j.recipe.build
	if j.o.RunTests {
		checks += "\n  " + j.recipe.test + "\n" + j.recipe.advice
		if j.need.Language != Bash {
			checks += " A project without tests is not accepted."
		}
		checks += " The tests must fail when your code is taken out. Never delete or skip one that fails."
	} else {
		checks += "\n" + j.recipe.advice + " Tests are not run."
	}
	advice := typeAdvice[j.need.Type]
	if j.need.Type == WASMTool {
		advice += "\n" + j.describeSecrets()
	}
	return fmt.Sprintf(`You write software in %s by calling tools. Text that you merely reply with is saved nowhere.
The project's folder is the workspace of every tool; use paths relative to it. Commands have no network: the sidecar fetches the dependencies that you list.
You have %d replies in all, so make several calls in each, and write the code and its tests at once.
When the work is done, reply with no tool call, and sum up for the caller what you built and what it lacks. The sidecar then runs these itself, and tells you if anything fails:
%s

%s`, j.need.Language, j.o.MaxIterations, checks, advice)
}

// maxShownSource is how much of the project's files the first prompt shows.
const maxShownSource = 24 << 10

func (j *job) taskPrompt(problem string) string {
	var prompt strings.Builder
	need, _ := json.MarshalIndent(j.need, "", "  ") // It was read from JSON.
	fmt.Fprintf(&prompt, "The requirement:\n%s\n", need)
	if words := j.record.Words; words != "" && words != string(j.need.Description) {
		fmt.Fprintf(&prompt, "\nIt was asked for in these words:\n%s\n", words)
	}
	if approved := j.record.Approved; approved != nil && j.need.Type == WASMTool {
		capabilities, _ := canonical(approved.Capabilities) // They were read before they were approved.
		fmt.Fprintf(&prompt, "\nThe operator has approved these capabilities. Any change to them needs a new approval:\n%s\n", capabilities)
	}
	prompt.WriteString(j.describeExamples())
	names := ownFiles(j.root)
	fmt.Fprintf(&prompt, "\nThe project has these files: %s\n", shorten(strings.Join(names, ", "), 4<<10))
	shown := append([]string{j.recipe.entry}, j.recipe.manifests...)
	if j.need.Type == WASMTool {
		shown = append(shown, guest.Go.Bindings, guest.Rust.Bindings)
	}
	room := min(maxShownSource, j.o.MaxContextBytes)
	for _, name := range shown {
		if source := readText(j.root, name); source != "" && len(source) <= room {
			fmt.Fprintf(&prompt, "\n%s:\n```\n%s```\n", name, source)
			room -= len(source)
		}
	}
	if problem != "" {
		fmt.Fprintf(&prompt, "\nThe project was written earlier, and has this problem. Fix it, and keep what works:\n%s", shorten(problem, maxResultBytes))
	} else {
		fmt.Fprintf(&prompt, "\nIt compiles and does nothing yet. Write the implementation, starting from %s.", j.recipe.entry)
	}
	return prompt.String()
}
