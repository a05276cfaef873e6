package apis

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

const (
	maxTools = 10_000
	// maxName is the longest tool name that every model provider takes.
	maxName = 64
)

// An Operation is one that a service offers.
type Operation struct {
	// ID is its operationId or its gRPC name, and Route its "METHOD /path". Either may be empty.
	ID, Route string
	Summary   func() string
	// Tool is its tool's name, once it has been chosen.
	Tool string

	// short is the name that it would like, and build makes its tool.
	short string
	build func(name string) (tool.Tool, error)
}

// Selector is a pattern for the operation.
func (o Operation) Selector() string { return cmp.Or(o.ID, o.Route) }

// Check says why the operation cannot be a tool, or returns nil.
func (o Operation) Check() error {
	_, err := o.build(o.Tool)
	return err
}

// Choose gives the operations that match, with their tools' names. A name does not depend on what else is chosen.
func Choose(all []Operation, patterns []string, prefix string) (chosen []Operation, _ error) {
	if len(all) == 0 {
		return nil, errors.New("it offers no operation")
	}
	wanted := make([]bool, len(all))
	for _, pattern := range patterns {
		if method, path, ok := strings.Cut(pattern, " /"); ok {
			pattern = strings.ToUpper(strings.TrimSpace(method)) + " /" + path
		}
		found := false
		for i, o := range all {
			if slices.ContainsFunc(o.spellings(), func(name string) bool { return tool.MatchAny([]string{pattern}, name) }) {
				wanted[i], found = true, true
			}
		}
		if !found {
			return nil, fmt.Errorf("operations: %q matches nothing; the nearest is %q", pattern, nearest(all, pattern))
		}
	}
	uses, names := map[string]int{}, make([]string, len(all))
	for _, o := range all {
		uses[o.short]++
	}
	for i, o := range all {
		if names[i] = o.short; uses[o.short] > 1 {
			names[i] = cmp.Or(o.Route, o.ID)
		}
	}
	safe := text.SafeNames(names, maxName-len(prefix), text.SafeName)
	for i, o := range all {
		if wanted[i] {
			o.Tool = prefix + safe[names[i]]
			chosen = append(chosen, o)
		}
	}
	if len(chosen) > maxTools {
		return nil, fmt.Errorf("operations: %d match, and the limit is %d", len(chosen), maxTools)
	}
	return chosen, nil
}

func (o Operation) spellings() []string {
	return slices.DeleteFunc([]string{o.ID, o.Route}, func(name string) bool { return name == "" })
}

func nearest(all []Operation, pattern string) (best string) {
	const compared = 200
	stem, open := strings.CutSuffix(strings.ToLower(text.Head(pattern, compared)), "*")
	least := -1
	for _, o := range all {
		for _, name := range o.spellings() {
			other := strings.ToLower(text.Head(name, compared))
			if open {
				other = text.Head(other, len(stem))
			}
			if distance := text.Distance(stem, other); least < 0 || distance < least {
				best, least = name, distance
			}
		}
	}
	return best
}
