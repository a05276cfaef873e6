package arguments

import (
	"slices"
	"strconv"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

var wrapperKeys = []string{"arguments", "input", "properties", "parameters"}

// mendKeys removes wrappers and respells keys. It does so even where an open schema accepts the
// object, because the tool would ignore what it does not know. v is o, and is returned if nothing changes.
func (r *reading) mendKeys(n *node, o object, v any) any {
	k := &n.keys
	if !k.listed && len(k.exact) == 0 {
		return v
	}
	r.spend(len(o))
	suspect := k.isWrapper(o) || slices.ContainsFunc(o, func(m member) bool { return k.meant(m.key) != nil })
	if !suspect || k.free && r.fits(n, v) {
		return v
	}
	return r.respellKeys(k, r.unwrap(k, o))
}

// meant returns the declared keys of which an undeclared key is another spelling.
func (k *keys) meant(key string) []string {
	names := k.respell(key)
	if names == nil && reservedWords[key] {
		names = slices.DeleteFunc([]string{"_" + key, key + "_"}, func(name string) bool { return !k.exact[name] })
	}
	if len(names) == 0 || k.declares(key) {
		return nil
	}
	return names
}

// reservedWords cannot name a parameter in some language, so tools add an underscore. With any other
// word the underscore may have a meaning, as in "_id".
var reservedWords = func() map[string]bool {
	words := map[string]bool{}
	for word := range strings.FieldsSeq(`and as assert async await break case catch class const continue def default del do else
		enum except export extends filter finally for format from function global if import in input interface is lambda map new not
		or package pass private public raise range return static switch try type var while with yield`) {
		words[word] = true
	}
	return words
}()

// isWrapper is never true of a key that the tool has: {"arguments": {"name": "x"}} may then be a
// call that lacks its own "name".
func (k *keys) isWrapper(o object) bool {
	return len(o) == 1 && !k.declares(o[0].key) && k.meant(o[0].key) == nil && slices.Contains(wrapperKeys, strings.ToLower(o[0].key))
}

// unwrap returns what the wrappers around o hold, if that is empty or has a key of the schema.
func (r *reading) unwrap(k *keys, o object) object {
	start, inner := r.outcome, o
	for k.isWrapper(inner) {
		key, value := inner[0].key, inner[0].value
		if s, ok := value.(string); ok && strings.HasPrefix(strings.TrimLeft(s, " \t\r\n\"`json"), "{") {
			decoded, fault := r.decode(s)
			if value = decoded; fault != nil {
				r.fault = fault
			}
		}
		content, ok := value.(object)
		if !ok {
			break
		}
		r.note("wrapper", "removed the wrapper "+strconv.Quote(key))
		inner = content
	}
	if len(inner) == 0 || slices.ContainsFunc(inner, func(m member) bool { return k.declares(m.key) || k.meant(m.key) != nil }) {
		return inner
	}
	r.repairs, r.changes = start.repairs, start.changes
	return o
}

func (r *reading) respellKeys(k *keys, o object) object {
	out := slices.Clone(o)
	holders := map[string]int{} // where each declared key stands in out
	for i, m := range o {
		if k.exact[m.key] {
			holders[m.key] = i
		}
	}
	for i, m := range o {
		names := k.meant(m.key)
		if names == nil {
			continue
		}
		r.enterKey(names[0])
		switch holder, taken := holders[names[0]]; {
		case len(names) > 1:
			r.refuse(tool.CodeAmbiguousArguments, "a key could mean %s or %q. Spell it exactly.", r.place(), slices.Max(names[1:]))
		case !taken:
			r.note("key_case", "respelled the key "+strconv.Quote(text.Clip(m.key, maxShownKey)))
			out[i].key, holders[names[0]] = names[0], i
		case !equal(out[holder].value, m.value):
			r.refuse(tool.CodeAmbiguousArguments, "the key at %s stands twice, in two spellings with different values. Send it once.", r.place())
		}
		r.leave()
	}
	return out
}
