package approval

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"unicode/utf8"

	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// An Actor is whoever decides. The zero value is the operator.
type Actor struct {
	// Name is the operator's own word for the record, or the name of an approver.
	Name     string
	Approver bool
}

func (a Actor) String() string { return cmp.Or(a.Name, "operator") }

// Approvers is the config's "approvers" block, by name.
type Approvers map[string]*Approver

// An Approver may decide some calls, and do nothing else.
type Approver struct {
	// TokenFile holds the approver's own token. A relative path starts at the config file's folder.
	TokenFile string `yaml:"token_file"`
	// Tools holds patterns. Without any, the approver is for every tool.
	Tools []string `yaml:"tools" empty:"refused"`
	// When must hold for a call. One for which it cannot be evaluated is not the approver's.
	When *policy.Condition `yaml:"when"`
	// AllowAlways lets the approver give grants with the scope ALWAYS.
	AllowAlways bool `yaml:"allow_always"`
	// AllowWidened lets the approver give grants for a whole tool or a command prefix.
	AllowWidened bool `yaml:"allow_widened"`
}

// maxApproverName is not part of the pattern, where it would cost each start 2 MB.
const maxApproverName = 64

var approverName = regexp.MustCompile(`^[\pL\pN][\pL\pN_.@ +-]*$`)

// Validate refuses a name that a record could not tell from another's, and an entry that lacks something.
func (all Approvers) Validate() error {
	for _, name := range slices.Sorted(maps.Keys(all)) {
		switch a := all[name]; {
		case !approverName.MatchString(name) || utf8.RuneCountInString(name) > maxApproverName || name == "operator" || name == "verify":
			return fmt.Errorf(`%q cannot name an approver; use up to 64 letters, digits and "_.@ +-", and neither "operator" nor "verify"`, name)
		case a == nil || a.TokenFile == "":
			return fmt.Errorf("%s has no token_file; give each approver a file with a token of their own", name)
		case a.Tools != nil && len(a.Tools) == 0:
			return errors.New(name + ` has an empty list of tools; write tools: ["*"] for all of them`)
		}
	}
	return nil
}

// Fits reports whether the approver, who may be nil, may decide a call. in is called only if there is a condition.
func (a *Approver) Fits(toolName string, in func() policy.Input) bool {
	if a == nil || a.Tools != nil && !tool.MatchAny(a.Tools, toolName) {
		return false
	}
	return a.When == nil || a.When.Fits(in())
}

// MayGive refuses, with ErrForbidden, a grant that goes further than the approver's may.
func (a *Approver) MayGive(scope tool.Scope, reach tool.Reach) error {
	switch {
	case a == nil:
		return ErrForbidden
	case scope == tool.Always && !a.AllowAlways:
		return fmt.Errorf("%w: the scope ALWAYS needs allow_always", ErrForbidden)
	case reach.Widened() && !a.AllowWidened:
		return fmt.Errorf("%w: a widened grant needs allow_widened", ErrForbidden)
	}
	return nil
}
