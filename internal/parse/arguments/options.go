package arguments

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/parse/spelling"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// Options say what a reading knows of the tool besides its schema.
type Options struct {
	// Repair lets a fault with one reading be repaired. Otherwise it is refused.
	Repair bool
	tool.Aliases
	// ReadOnly says that leaving a filter out cannot widen a write.
	ReadOnly bool
	// RefuseUnknown refuses a key that the schema neither lists nor allows outright.
	RefuseUnknown bool
	// CheckMarkup refuses values that hold a piece of the call's own markup.
	CheckMarkup bool
	// IsName, if set, reports whether a name means the tool.
	IsName func(string) bool
}

// rawText returns the arguments for a call that is the bare text of the tool's main parameter.
func (r *reading) rawText(raw string) (object, bool) {
	if !r.Repair || r.RawText == "" || len(raw) > tool.MaxArgumentBytes {
		return nil, false
	}
	body := strings.TrimLeft(raw, " \t\r\n")
	if strings.HasPrefix(body, `"`) {
		trial := newReading(len(body))
		decoded, _ := trial.parse(body, true).(string)
		if trial.fault != nil {
			return nil, false
		}
		body = decoded
	}
	if strings.HasPrefix(body, "```") {
		_, fenced, _ := strings.Cut(body, "\n")
		inner, closed := strings.CutSuffix(strings.TrimRight(fenced, " \t\r\n"), "\n```")
		if !closed {
			return nil, false
		}
		body = inner + "\n"
	}
	if !slices.ContainsFunc(r.RawStarts, func(start string) bool { return strings.HasPrefix(body, start) }) || text.Valid(body) != body {
		return nil, false
	}
	r.note("raw_text", "took the text for "+strconv.Quote(r.RawText))
	return object{{r.RawText, body}}, true
}

// withoutCall returns the arguments inside {"name": THIS TOOL, "arguments": {…}}. An open schema
// would accept that object, and the tool would run as if it had been given nothing.
func (r *reading) withoutCall(k *keys, o object) object {
	for r.IsName != nil && r.fault == nil {
		value, others, found := r.findCall(k, o)
		if !found {
			break
		}
		if encoded, ok := value.(string); ok {
			value, _ = r.decode(encoded)
		}
		inner, ok := value.(object)
		if !ok || others || !r.Repair {
			r.refuse(tool.CodeAmbiguousArguments, "the arguments repeat the call, with the tool's name. Send only the parameters.")
			break
		}
		r.note("repeated_call", "took the arguments out of a repeat of the call")
		o = inner
	}
	return o
}

// These are the keys under which the formats of providers and frameworks put a call's parts.
var (
	nameKeys     = []string{"name", "tool", "tool_name", "toolName", "function", "function_name", "recipient_name", "action"}
	argumentKeys = []string{"arguments", "parameters", "input", "args", "params", "tool_input", "tool_args", "action_input"}
	callKeys     = []string{"function", "function_call", "functionCall", "tool_call", "toolUse", "arguments"}
	labelKeys    = []string{"id", "type", "call_id", "toolUseId"}
)

// findCall returns the arguments of a call of this tool that o is or holds, and whether anything else
// stands beside that call.
func (r *reading) findCall(k *keys, o object) (arguments any, others, found bool) {
	besides := func(parts ...string) bool {
		return slices.ContainsFunc(o, func(m member) bool {
			return !slices.Contains(parts, m.key) && (!slices.Contains(labelKeys, m.key) || k.declares(m.key))
		})
	}
	if at := slices.IndexFunc(o, func(m member) bool { return slices.Contains(argumentKeys, m.key) && !k.declares(m.key) }); at >= 0 {
		for _, key := range nameKeys {
			if name, ok := o.get(key).(string); ok && (key == "name" || !k.declares(key)) && r.IsName(name) {
				return o[at].value, besides(key, o[at].key), true
			}
		}
	}
	for _, m := range o {
		if inner, ok := m.value.(object); ok && slices.Contains(callKeys, m.key) && !k.declares(m.key) {
			if arguments, others, found = r.findCall(k, inner); found {
				return arguments, others || besides(m.key), true
			}
		}
	}
	return nil, false, false
}

// withoutAliases gives each top-level key that is an alias its parameter's name.
func (r *reading) withoutAliases(k *keys, o object) object {
	if len(r.KeyAliases) == 0 {
		return o
	}
	if k.isWrapper(o) && r.KeyAliases[o[0].key] == "" {
		if inner, ok := o[0].value.(object); ok {
			return object{{o[0].key, r.withoutAliases(k, inner)}}
		}
	}
	out := slices.Clone(o)
	for _, alias := range slices.Sorted(maps.Keys(r.KeyAliases)) {
		name, folded := r.KeyAliases[alias], spelling.Fold(alias)
		at := slices.IndexFunc(out, func(m member) bool {
			return spelling.Fold(m.key) == folded && m.key != name && !k.declares(m.key) && k.meant(m.key) == nil
		})
		if at < 0 {
			continue
		}
		r.enterKey(name)
		r.note("key_alias", "renamed the key "+strconv.Quote(text.Clip(out[at].key, maxShownKey)))
		switch holder := out.index(name); {
		case holder < 0:
			out[at].key = name
		case equal(out[holder].value, out[at].value):
			out = slices.Delete(out, at, at+1)
		default:
			r.refuse(tool.CodeAmbiguousArguments, "the key at %s stands twice, under two names with different values. Send it once.", r.place())
		}
		r.leave()
	}
	return out
}

var (
	plainWord = regexp.MustCompile(`^[\w@%+:,./-][\w@%+:,./=-]*$`)
	// In a list such a word may be an argument, or be meant for the shell.
	shellOperator = regexp.MustCompile(`^(\d*[<>]+&?\d*|&>+|\|[|&]?|&&?|;)$`)
)

// withCommandLine joins a list of words into the command line that gives a program just those words.
func (r *reading) withCommandLine(o object) object {
	at := o.index(r.Argv)
	if r.Argv == "" || at < 0 {
		return o
	}
	items, _ := o[at].value.([]any)
	var words []string
	for i, item := range items {
		word, ok := item.(string)
		// A first word with a space or = is more likely a command line or an assignment than a program.
		if !ok || shellOperator.MatchString(word) || i == 0 && (word == "" || strings.ContainsAny(word, " \t\n=")) {
			return o
		}
		if !plainWord.MatchString(word) {
			word = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
		words = append(words, word)
	}
	if words == nil {
		return o
	}
	r.enterKey(r.Argv)
	r.note("argv", "joined a list of words into a command line")
	r.leave()
	out := slices.Clone(o)
	out[at].value = strings.Join(words, " ")
	return out
}

// advice is what the tool has to say of the keys that it was sent.
func (r *reading) advice(v any) (lines string) {
	o, _ := v.(object)
	for _, m := range o {
		if advice := r.Advice[m.key]; advice != "" {
			lines += "\n" + m.key + ": " + advice
		}
	}
	return lines
}
