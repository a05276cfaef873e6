package arguments

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

const (
	// maxRepairs leaves room for the repairs of the name among the 100 that a result lists.
	maxRepairs = 90
	// maxShownKey is the most of a key that a path or message repeats.
	maxShownKey = 80
	// A reading may take baseSteps, and stepsPerByte more for each byte of text. That keeps the cost
	// linear where a recursive schema with alternatives would make it exponential.
	baseSteps    = 2_000_000
	stepsPerByte = 8
)

// A reading is the state of one pass over a call's arguments.
type reading struct {
	path  []step
	steps int
	outcome
	Options
}

// An outcome is what a reading has found so far.
type outcome struct {
	repairs []tool.Repair
	// changes also counts the repairs that are not listed.
	changes int
	// fault is a reason to refuse that validation would not find.
	fault *tool.Error
}

// A step leads to a member of an object, or to an item of an array if index is not negative.
type step struct {
	key   string
	index int
}

func newReading(size int) *reading {
	return &reading{steps: baseSteps + stepsPerByte*size, path: make([]step, 0, 8)}
}

func (r *reading) enterKey(key string) { r.path = append(r.path, step{key, -1}) }
func (r *reading) enterItem(i int)     { r.path = append(r.path, step{index: i}) }
func (r *reading) leave()              { r.path = r.path[:len(r.path)-1] }

// spend reports whether the reading may go on after n more steps.
func (r *reading) spend(n int) bool {
	r.steps -= n
	return r.steps >= 0
}

// note records a repair of the value at the current path.
func (r *reading) note(kind, detail string) {
	if r.changes++; len(r.repairs) < maxRepairs {
		r.repairs = append(r.repairs, tool.Repair{Kind: kind, Path: r.pointer(), Detail: detail})
	}
}

// refuse records the first fault. problem completes "The tool did not run: ".
func (r *reading) refuse(code, problem string, args ...any) {
	if r.fault == nil {
		r.fault = tool.Errorf(tool.InvalidParameters, code, "The tool did not run: "+problem, args...)
	}
}

// listed returns the repairs, and says so if some are left out.
func (o *outcome) listed() []tool.Repair {
	if more := o.changes - len(o.repairs); more > 0 {
		return append(slices.Clip(o.repairs), tool.Repair{Kind: "more", Detail: fmt.Sprintf("%d more repairs are not listed", more)})
	}
	return o.repairs
}

func (r *reading) pointer() string {
	var b strings.Builder
	for _, s := range r.path {
		if s.index >= 0 {
			s.key = strconv.Itoa(s.index)
		}
		b.WriteString(segment(s.key))
	}
	return b.String()
}

// place names the current path in a message.
func (r *reading) place() string { return place(r.pointer()) }

func place(pointer string) string {
	if pointer == "" {
		return "the top level"
	}
	return text.VisibleLine(text.Clip(pointer, 4*maxShownKey))
}

var pointerEscapes = strings.NewReplacer("~", "~0", "/", "~1")

func segment(key string) string { return "/" + pointerEscapes.Replace(text.Clip(key, maxShownKey)) }
