package build

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	parsed "github.com/toolsidecar/toolsidecar/internal/parse/arguments"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

const (
	maxExamples     = 50
	maxExampleBytes = 64 << 10
	// maxDrafted is how many examples are kept of those that the analysis writes.
	maxDrafted = 5
	// shownExample is how much of an example's input, or of an answer, a message quotes.
	shownExample = 1 << 10
)

// An example is what the software must answer to one input.
type example struct {
	Args   []literal `json:"args,omitempty"`
	Input  literal   `json:"input,omitempty"`
	Output literal   `json:"output,omitempty"`
	Hidden bool      `json:"hidden,omitempty"`
}

// A literal is text. Any other JSON stands for itself, so that a tool's arguments need no quoting.
type literal string

func (l *literal) UnmarshalJSON(data []byte) error {
	var s string
	if json.Unmarshal(data, &s) != nil {
		s = string(data)
	}
	*l = literal(s)
	return nil
}

// A keptExample is an example of a build, with where it came from.
type keptExample struct {
	example
	// Drafted marks one that the analysis wrote, which may be wrong, and Disputed one that the model says is.
	Drafted  bool `json:"drafted,omitempty"`
	Disputed bool `json:"disputed,omitempty"`
}

func (e example) words() []string {
	words := make([]string, len(e.Args))
	for i, arg := range e.Args {
		words[i] = string(arg)
	}
	return words
}

var requestLine = regexp.MustCompile(`^(?:([A-Za-z]+) )?(/[^\x00-\x1f\x7f]*)$`)

// request reads args as a service's method and path. The method may be left out.
func (e example) request() (method, path string, ok bool) {
	line := strings.Join(e.words(), " ")
	if line == "" {
		line = "/"
	}
	match := requestLine.FindStringSubmatch(line)
	switch {
	case match == nil:
		return "", "", false
	case match[1] != "":
		return strings.ToUpper(match[1]), match[2], true
	case e.Input != "":
		return "POST", match[2], true
	}
	return "GET", match[2], true
}

// misfit says why the example cannot be put to software of a type, or nothing if it can.
func (e example) misfit(kind Type) string {
	args := strings.Join(e.words(), " ")
	_, _, isRequest := e.request()
	isArguments := e.Input == "" || json.Valid([]byte(e.Input)) && isObject([]byte(e.Input))
	switch {
	case max(len(args), len(e.Input), len(e.Output)) > maxExampleBytes:
		return fmt.Sprintf("its args, input and output may have %d KiB each", maxExampleBytes>>10)
	case strings.ContainsRune(args, 0):
		return "its args hold a NUL byte"
	case kind == Library:
		return "a library cannot be run; build a cli_binary or script, or leave the examples out"
	case kind == WASMTool && (args != "" || !isArguments):
		return "a wasm_tool takes a JSON object as input, and no args"
	case kind == WebService && !isRequest:
		return `a web_service takes a method and a path as args, such as ["GET", "/sum?a=1"]`
	}
	return ""
}

func checkExamples(examples []example, kind Type) error {
	for i, e := range examples {
		if why := e.misfit(kind); why != "" {
			return tool.Invalid("examples[%d]: %s", i, why)
		}
	}
	return nil
}

// withExamples adds the caller's examples to a build's. One with the same args and input is replaced, and so
// are all that the analysis wrote.
func withExamples(kept []keptExample, given []example) []keptExample {
	if len(given) == 0 {
		return kept
	}
	kept = slices.DeleteFunc(slices.Clone(kept), func(old keptExample) bool {
		return old.Drafted || slices.ContainsFunc(given, func(e example) bool { return e.Input == old.Input && slices.Equal(e.Args, old.Args) })
	})
	for _, e := range given {
		kept = append(kept, keptExample{example: e})
	}
	return kept
}

// draftedExamples reads the examples of an analysis. Of three or more the last is hidden, so that code
// which only knows the others fails.
func draftedExamples(written json.RawMessage, need *requirement) (kept []keptExample) {
	var examples []example
	if capabilities, _ := canonical(need.Capabilities); capabilities != noCapabilities || json.Unmarshal(written, &examples) != nil {
		return nil // Nobody knows beforehand what a server or a file will say.
	}
	for _, e := range examples {
		if e.misfit(need.Type) == "" && e.Output != "" && len(kept) < maxDrafted {
			kept = append(kept, keptExample{example: e, Drafted: true})
		}
	}
	if len(kept) >= 3 {
		kept[len(kept)-1].Hidden = true
	}
	return kept
}

// matches compares as JSON if both sides are JSON, and otherwise as trimmed text.
func (e example) matches(answer string) bool {
	trim := func(s string) string { return strings.TrimSpace(strings.ReplaceAll(s, "\r\n", "\n")) }
	want, got := trim(string(e.Output)), trim(answer)
	if json.Valid([]byte(want)) && json.Valid([]byte(got)) {
		return sameJSON(want, got)
	}
	var quoted string // A tool that answers with text answers with a JSON string.
	return want == got || json.Unmarshal([]byte(got), &quoted) == nil && want == trim(quoted)
}

// sameJSON disregards the order of keys, and how a number is written.
func sameJSON(a, b string) bool { return parsed.StoredIdentity(a) == parsed.StoredIdentity(b) }

// String quotes the example for a model.
func (e example) String() string {
	var parts []string
	if len(e.Args) > 0 {
		parts = append(parts, "args "+text.Clip(fmt.Sprintf("%q", e.Args), shownExample))
	}
	if e.Input != "" || parts == nil {
		parts = append(parts, "input "+quote(string(e.Input)))
	}
	return strings.Join(parts, " and ") + " must give " + quote(string(e.Output))
}

func quote(s string) string {
	if json.Valid([]byte(s)) && isObject([]byte(s)) {
		return text.Clip(s, shownExample)
	}
	return fmt.Sprintf("%q", text.Clip(s, shownExample))
}

// An answer is what the software made of an example.
type answer struct {
	output string
	// failure says how it failed, whatever its output. evidence is what it printed besides.
	failure, evidence string
	// withheld says that it asked for a capability which a trial does not give.
	withheld bool
}

// A verdict is the outcome of one run of a build's examples.
type verdict struct {
	passed int
	checks []string
	// doubted are the positions of the drafted examples that failed, which the model may dispute.
	doubted  []int
	warnings []string
	// unjudged counts the caller's examples that need a capability which was withheld.
	unjudged int
	// flaw is nil unless an example failed. It says nothing of what a hidden one holds.
	flaw error
}

// judge runs the examples in order, with the hidden ones last, so that no answer which the model is shown can hold
// one of them. log gets each of their failures in full, and is not for the model.
func judge(examples []keptExample, run func(example) (answer, error), log func(message, details string)) (verdict, error) {
	var v verdict
	var failures []string
	hidden := 0
	var order []int
	for _, late := range []bool{false, true} {
		for i, e := range examples {
			if e.Hidden == late {
				order = append(order, i)
			}
		}
	}
	for _, i := range order {
		e := examples[i]
		a, err := run(e.example)
		if err != nil {
			return v, err
		}
		if a.failure == "" && e.matches(a.output) {
			v.passed++
			v.checks = append(v.checks, e.check())
			continue
		}
		got := strings.TrimSpace(fmt.Sprintf("%s, but it gave %s. %s\n%s", e, quote(a.output), a.failure, text.Tail(a.evidence, shownExample)))
		switch {
		case a.withheld && !e.Drafted:
			v.unjudged++
		case a.withheld:
		case e.Disputed && e.Hidden:
			v.warnings = append(v.warnings, "A hidden example that the analysis wrote fails, and the model disputes it.")
		case e.Disputed:
			v.warnings = append(v.warnings, "An example that the analysis wrote fails, and the model disputes it: "+got)
		case e.Hidden:
			hidden++
			log(fmt.Sprintf("Example %d, which is hidden from the model, failed.", i+1), got)
		default:
			failures = append(failures, fmt.Sprintf("Example %d: %s", i+1, got))
		}
		if e.Drafted && !a.withheld {
			v.doubted = append(v.doubted, i)
		}
	}
	failed := len(failures) + hidden
	if failed == 0 {
		return v, nil
	}
	failures = failures[:min(len(failures), 3)]
	if hidden > 0 {
		failures = append(failures, "A hidden example failed. It is not shown: the code must do what is required for any input.")
	}
	if v.doubted != nil {
		failures = append(failures, `These examples were written from the description, and one may be wrong. If you are sure of that, reply "I dispute the example" and say why.`)
	}
	v.checks, v.flaw = nil, flawf(tool.CodeExamplesFailed, "%d of %d examples failed.\n%s", failed, len(examples), strings.Join(failures, "\n"))
	return v, nil
}

// check names what the example stands for in a result's checks.
func (e keptExample) check() string {
	switch {
	case e.Drafted:
		return "analysis_examples"
	case e.Hidden:
		return "hidden_examples"
	}
	return "examples"
}

var (
	blame = regexp.MustCompile(`(?i)\bdisput|\b(examples?|expected)\b.*\b(wrong|incorrect|mistaken?)\b`)
	// admission is a blame that is denied, or laid on the code.
	admission = regexp.MustCompile(`(?i)(\bnot?|n't) (disput|wrong|incorrect|mistake)|\b(I|code|program|script|tool|implementation|logic|function|my \w+) (\w+ ){0,3}(wrong|incorrect|mistake)|\bmy mistake`)
	clauseEnd = regexp.MustCompile(`[.;!]\s|\n`)
)

// disputes reports whether a reply says that an example is at fault, and not the code.
func disputes(reply string) bool {
	return strings.Contains(reply, "I dispute") || slices.ContainsFunc(clauseEnd.Split(reply, -1), func(clause string) bool {
		return blame.MatchString(clause) && !admission.MatchString(clause)
	})
}

// accept makes a verdict the build's.
func (j *job) accept(v verdict) error {
	j.result.ExamplesPassed, j.doubted = int32(v.passed), v.doubted
	j.passed(v.checks...)
	for _, warning := range v.warnings {
		j.warn(warning)
	}
	if n := len(j.record.Examples); n > 0 {
		j.log(fmt.Sprintf("%d of %d examples passed.", v.passed, n), "")
	}
	return v.flaw
}

// hear takes the model's reply to a failed check as a dispute of the drafted examples that failed it, if it is one.
func (j *job) hear(reply string) {
	if !disputes(reply) {
		return
	}
	for _, i := range j.doubted {
		j.record.Examples[i].Disputed = true
	}
}
