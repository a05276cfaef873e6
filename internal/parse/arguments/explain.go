package arguments

import (
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"

	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

const (
	// maxProblems are listed, out of the first maxCollected.
	maxProblems  = 20
	maxCollected = 500
	maxOptions   = 30
)

// A problem is what was expected at a path. It never holds the value that stood there.
type problem struct {
	pointer, expected string
	// types is set if the value has the wrong type, and option if it is not among an enum's.
	types  []string
	option bool
}

func (p problem) String() string { return place(p.pointer) + ": " + p.expected }

// explain words a validation error as a line for each bad path.
func explain(err error) []string {
	failure, ok := errors.AsType[*jsonschema.ValidationError](err)
	if !ok {
		return []string{err.Error()}
	}
	e := explainer{left: maxCollected}
	lines := sortedLines(e.problems(failure))
	if len(lines) > maxProblems {
		lines = append(lines[:maxProblems], "and more")
	}
	return lines
}

func sortedLines(problems []problem) []string {
	lines := make([]string, len(problems))
	for i, p := range problems {
		lines[i] = text.Clip(p.String(), 1000)
	}
	slices.Sort(lines)
	return slices.Compact(lines)
}

type explainer struct{ left int }

func (e *explainer) problems(failure *jsonschema.ValidationError) (found []problem) {
	if e.left <= 0 {
		return nil
	}
	var pointer strings.Builder
	for _, key := range failure.InstanceLocation {
		pointer.WriteString(segment(key))
	}
	here := problem{pointer: pointer.String()}
	each := func(keys []string, expected string) []problem {
		for _, key := range slices.Sorted(slices.Values(keys[:min(len(keys), e.left)])) {
			found = append(found, problem{pointer: here.pointer + segment(key), expected: expected})
		}
		e.left -= len(found)
		return found
	}
	switch k := failure.ErrorKind.(type) {
	case *kind.Schema, *kind.Group, *kind.Reference, *kind.AllOf:
		for _, cause := range failure.Causes {
			found = append(found, e.problems(cause)...)
		}
		return found
	case *kind.AnyOf, *kind.OneOf:
		if len(failure.Causes) > 0 {
			return e.union(here, failure.Causes)
		}
		here.expected = "fits several alternatives, and must fit exactly one"
	case *kind.Required:
		return each(k.Missing, "required, but missing")
	case *kind.Dependency:
		return each(k.Missing, fmt.Sprintf("required together with %q", k.Prop))
	case *kind.DependentRequired:
		return each(k.Missing, fmt.Sprintf("required together with %q", k.Prop))
	case *kind.AdditionalProperties:
		return each(k.Properties, "unknown key; leave it out or use a listed one")
	case *kind.PropertyNames:
		return each([]string{k.Property}, "the key does not have the form that the schema asks for")
	case *kind.Type:
		here.types, here.expected = k.Want, fmt.Sprintf("expected %s, got %s", strings.Join(k.Want, " or "), k.Got)
	case *kind.Enum:
		here.option, here.expected = true, "expected one of "+listValues(k.Want, ", ")
	case *kind.Const:
		here.option, here.expected = true, "expected "+listValues([]any{k.Want}, "")
	default:
		here.expected = constraint(k)
	}
	e.left--
	return []problem{here}
}

// union explains the branches that the value was likely meant for: those of its type, and among
// them those whose tag it has.
func (e *explainer) union(here problem, causes []*jsonschema.ValidationError) []problem {
	var branches, tagged [][]problem
	var got string
	for _, cause := range causes {
		problems := e.problems(cause)
		switch {
		case len(problems) == 0:
		case len(problems) == 1 && problems[0].pointer == here.pointer && problems[0].types != nil:
			here.types = append(here.types, problems[0].types...)
			_, got, _ = strings.Cut(problems[0].expected, ", got ")
		case slices.ContainsFunc(problems, func(p problem) bool { return p.option }):
			branches = append(branches, problems)
		default:
			branches, tagged = append(branches, problems), append(tagged, problems)
		}
	}
	switch {
	case len(branches) == 0:
		here.expected = fmt.Sprintf("expected %s, got %s", strings.Join(slices.Compact(here.types), " or "), got)
		return []problem{here}
	case len(branches) == 1:
		return branches[0]
	case len(tagged) == 1:
		return tagged[0]
	}
	var ways []string
	for _, problems := range branches {
		ways = append(ways, "("+strings.Join(sortedLines(problems), "; ")+")")
	}
	return []problem{{pointer: here.pointer, expected: "fits none of the alternatives: " + strings.Join(ways, " or ")}}
}

func constraint(failure jsonschema.ErrorKind) string {
	number := func(r *big.Rat) string {
		digits, _ := r.FloatPrec()
		return r.FloatString(digits)
	}
	switch k := failure.(type) {
	case *kind.Minimum:
		return "expected at least " + number(k.Want)
	case *kind.Maximum:
		return "expected at most " + number(k.Want)
	case *kind.ExclusiveMinimum:
		return "expected more than " + number(k.Want)
	case *kind.ExclusiveMaximum:
		return "expected less than " + number(k.Want)
	case *kind.MultipleOf:
		return "expected a multiple of " + number(k.Want)
	case *kind.MinLength:
		return fmt.Sprintf("expected at least %d characters, got %d", k.Want, k.Got)
	case *kind.MaxLength:
		return fmt.Sprintf("expected at most %d characters, got %d", k.Want, k.Got)
	case *kind.MinItems:
		return fmt.Sprintf("expected at least %d items, got %d", k.Want, k.Got)
	case *kind.MaxItems:
		return fmt.Sprintf("expected at most %d items, got %d", k.Want, k.Got)
	case *kind.MinProperties:
		return fmt.Sprintf("expected at least %d keys, got %d", k.Want, k.Got)
	case *kind.MaxProperties:
		return fmt.Sprintf("expected at most %d keys, got %d", k.Want, k.Got)
	case *kind.AdditionalItems:
		return fmt.Sprintf("expected %d fewer items", k.Count)
	case *kind.UniqueItems:
		return fmt.Sprintf("expected distinct items, but %d and %d are equal", k.Duplicates[0], k.Duplicates[1])
	case *kind.Pattern:
		return "expected a string that matches " + k.Want
	case *kind.Format:
		return "expected a string in the format " + k.Want
	case *kind.FalseSchema, *kind.Not:
		return "not allowed here"
	}
	return fmt.Sprintf("does not meet the schema's %q", strings.Join(failure.KeywordPath(), "/"))
}

func listValues(values []any, separator string) string {
	var shown []string
	for _, v := range values[:min(len(values), maxOptions)] {
		shown = append(shown, text.Clip(string(appendJSON(nil, ordered(v))), maxShownKey))
	}
	if len(values) > maxOptions {
		shown = append(shown, "…")
	}
	return strings.Join(shown, separator)
}
