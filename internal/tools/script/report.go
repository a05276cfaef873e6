package script

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

const (
	// maxListed is how many calls a report names one by one, of each kind.
	maxListed = 10
	maxQuoted = 160
)

// made is what a report needs of a call.
type made struct {
	tool, arguments, problem string
	status                   tool.Status
	replayed                 bool
}

func madeOf(c started, r *tool.Result) made {
	m := made{tool: text.Clip(cmp.Or(r.Tool, r.Requested), 64), arguments: c.Arguments, status: r.Status, replayed: r.Replayed}
	if r.Error != nil {
		m.problem = r.Error.Code + ": " + text.Clip(r.Error.Message, maxQuoted)
	}
	return m
}

func statusName(s tool.Status) string { return strings.TrimPrefix(s.String(), "CALL_STATUS_") }

// finished gives the output of a script that has returned a value, in JSON, or nothing.
func (s *session) finished(value string) (tool.Output, error) {
	words := value
	_ = json.Unmarshal([]byte(value), &words) // A string is shown without its quotes.
	if value == "" && len(s.log) == 0 {
		words = "The script returned nothing. Only return and console.log give output."
	}
	counts := map[string]int{}
	for _, m := range s.made {
		counts[statusName(m.status)]++
	}
	structured, err := json.Marshal(map[string]any{"value": json.RawMessage(cmp.Or(value, "null")), "log": append([]string{}, s.log...), "calls": counts})
	return tool.Output{Text: paragraphs(words, s.logged(), s.counted(), s.listed("Did not succeed", false)), JSON: structured}, err
}

// unfinished says what a script has done that did not come to its end.
func (s *session) unfinished() tool.Output {
	var again string
	if n := s.call.Script.Kept(); n > 0 {
		again = fmt.Sprintf("You can run it again from the top, mended if need be: until a script has finished, the same call as one of its %d writes gets that result, and does not act again.", n)
	}
	return tool.Output{Text: paragraphs(s.counted(), s.listed("Done", true), s.listed("Did not succeed", false), again, s.logged())}
}

func paragraphs(all ...string) string {
	return strings.Join(slices.DeleteFunc(all, func(p string) bool { return p == "" }), "\n\n")
}

func (s *session) logged() string {
	if len(s.log) == 0 {
		return ""
	}
	return "Log:\n" + strings.Join(s.log, "\n")
}

func (s *session) counted() string {
	counts, replayed := map[tool.Status]int{}, 0
	for _, m := range s.made {
		counts[m.status]++
		if m.replayed {
			replayed++
		}
	}
	var parts []string
	for _, status := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%d %s", counts[status], statusName(status)))
	}
	words := "Calls: " + cmp.Or(strings.Join(parts, ", "), "none") + "."
	if replayed > 0 {
		words += fmt.Sprintf(" %d of them did not run now, and got the result of the same call from before.", replayed)
	}
	return words
}

// listed names the last calls that succeeded, or the first that went wrong.
func (s *session) listed(title string, ok bool) string {
	all := slices.DeleteFunc(slices.Clone(s.made), func(m made) bool {
		return (m.status == tool.OK) != ok || m.status == tool.Skipped || m.status == tool.ApprovalRequired
	})
	switch over := len(all) - maxListed; {
	case len(all) == 0:
		return ""
	case over > 0 && ok:
		title, all = fmt.Sprintf("%s, after %d others", title, over), all[over:]
	case over > 0:
		title, all = fmt.Sprintf("%s, before %d others", title, over), all[:maxListed]
	}
	lines := []string{title + ":"}
	for _, m := range all {
		lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s %s %s", m.tool, text.Clip(s.call.Secrets.Redact(m.arguments), maxQuoted), m.problem)))
	}
	return strings.Join(lines, "\n")
}

func limitf(format string, args ...any) *tool.Error {
	return tool.Answerf(tool.ResourceExhausted, tool.CodeScriptLimit, "the script was stopped: "+format+".", args...)
}

func outOfMemory(s *Settings) *tool.Error {
	return limitf("it needs more than %d MB of memory (scripts.memory_mb)", s.MemoryMB)
}

func (f *failure) err(code string, s *Settings) *tool.Error {
	if f.Exhausted {
		return limitf("%s. It has %d MB of memory (scripts.memory_mb), and a stack for some thousand calls", text.Clip(f.Message, maxQuoted), s.MemoryMB)
	}
	var where string
	if lines := strings.Split(code, "\n"); f.Line > 0 && f.Line <= len(lines) {
		where = fmt.Sprintf("\nAt line %d: %s", f.Line, text.Clip(strings.TrimSpace(lines[f.Line-1]), maxQuoted))
	}
	return tool.Answerf(tool.ExecutionError, tool.CodeScriptFailed, "%s%s", text.Clip(f.Message, 4<<10), where)
}

// haltedAt is the failure of a script whose calls have results that it may not catch.
func haltedAt(line int, halted []*tool.Result) *tool.Error {
	first := halted[0]
	e := tool.Answerf(first.Error.Category, first.Error.Code, "the script stopped at line %d. %s", line, text.Clip(first.Text, 4<<10))
	e.Halted = halted
	switch asks := len(tool.Asks(halted)); {
	case first.Status == tool.ApprovalRequired:
		e.Message = fmt.Sprintf("The script stopped at line %d: %d of its calls need the operator's approval, and have not run. Send the same script again once the operator has decided.", line, asks)
	case first.Error.Code == tool.CodeIdempotencyKeyReused:
		e.Category, e.Code = tool.ExecutionError, tool.CodeScriptFailed
		e.Message = fmt.Sprintf("the script stopped at line %d, where it called %s and had made another call when it was first sent under this key. Send it as a new call.", line, first.Requested)
	}
	return e
}
