package message

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
	"github.com/toolsidecar/toolsidecar/internal/parse/envelope"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

const (
	// maxCalls of a message are answered. The others are left out of the history.
	maxCalls = 1024
	// A longer id than maxIDBytes is replaced.
	maxIDBytes = 256
)

type call struct {
	envelope.Entry
	// place is the index of its block, and size what its arguments take there.
	place, size int
	// freeText says that its block has no JSON arguments, and so stays as it is.
	freeText bool
}

func readCall(f Format, block object, schema func(string) string) (c call, ok bool) {
	fields, id, key := block, block.str("id"), "input"
	if f == Responses {
		id, c.CutOff = block.str("call_id"), StopOf(block.str("status")).Cuts(true, false)
	}
	switch kind := block.str("type"); {
	case f == OpenAI && block.obj("custom") != nil:
		fields, c.freeText = block.obj("custom"), true
	case f == OpenAI:
		fields, key = block.obj("function"), "arguments"
	case f == Responses && kind == "function_call":
		key = "arguments"
	case f == Responses && kind == "custom_tool_call":
		c.freeText = true
	case f == Responses && kind == "apply_patch_call":
		fields, c.freeText = newObject("name", "apply_patch", "input", newObject("input", patchOf(block.obj("operation")))), true
	case f == Anthropic && kind == "tool_use":
	case f == Bedrock && block.obj("toolUse") != nil && block.obj("toolUse").str("type") != "server_tool_use":
		fields = block.obj("toolUse")
		id = fields.str("toolUseId")
	case f == Gemini && block.obj("functionCall") != nil:
		fields, key = block.obj("functionCall"), "args"
		id, c.CutOff = fields.str("id"), string(fields.get("willContinue", "will_continue")) == "true" || len(listOf(fields.get("partialArgs", "partial_args"))) > 0
	default:
		return c, false
	}
	given := fields.get(key)
	c.ID, c.Name, c.Arguments = tool.CallID(id), qualified(fields), argumentsOf(given)
	if !c.freeText {
		c.size = len(given)
	} else if given.Kind() == '"' {
		c.Arguments = asParameter(c.Arguments, schema(c.Name))
	}
	return c, true
}

func argumentsOf(v value) string {
	if v == nil || v.Kind() == 'n' {
		return "{}"
	}
	if text, err := jsontext.AppendUnquote(nil, v); err == nil {
		return string(text)
	}
	return string(v)
}

// qualified keeps the "delete" of a namespace from being the session's own. A tool that the provider loads late
// has its own name for a namespace.
func qualified(fields object) string {
	name, namespace := fields.str("name"), fields.str("namespace", "toolset_name")
	if namespace == "" || namespace == name {
		return name
	}
	return namespace + "." + name
}

// asParameter makes a custom call's free text the tool's only parameter, or else "input".
func asParameter(text, schema string) string {
	key, root := "input", parameters(schema)
	if required, all := listOf(root.get("required")), root.obj("properties"); len(required) == 1 {
		key = stringOf(required[0])
	} else if len(required) == 0 && len(all) == 1 {
		key = all[0].key
	}
	if isObject(text) && (key == "input" || objectOf(value(text)).get(key) != nil) {
		return text
	}
	return string(encode(newObject(key, text)))
}

func patchOf(operation object) string {
	verb := map[string]string{"create_file": "Add", "update_file": "Update", "delete_file": "Delete"}[operation.str("type")]
	diff := strings.TrimSuffix(operation.str("diff"), "\n")
	if diff != "" {
		diff += "\n"
	}
	return fmt.Sprintf("*** Begin Patch\n*** %s File: %s\n%s*** End Patch", verb, operation.str("path"), diff)
}

// Identify names a message by its calls, whatever was cut off. The name is empty if nothing tells the message
// from a later one with the same calls: its calls' ids are mere counters, and it has no id of its own.
func Identify(id string, calls []envelope.Entry) tool.Message {
	unique := tool.IsUnique(id)
	if slices.ContainsFunc(calls, hasUniqueID) {
		id, unique = "", true // So that the message alone is the same as its response.
	} else if id == "" {
		return tool.Message{}
	}
	digest := sha256.New()
	fmt.Fprintf(digest, "%q", id)
	for _, e := range calls {
		fmt.Fprintf(digest, "%q%q%q", e.ID, e.Name, arguments.Canonical(e.Arguments))
	}
	return tool.Message{ID: fmt.Sprintf("%x", digest.Sum(nil)), Unique: unique}
}

// hasUniqueID leaves aside the tool's name, with which some servers end a counter, as in "tool_0_refund".
func hasUniqueID(e envelope.Entry) bool {
	return tool.IsUnique(strings.TrimRight(strings.TrimSuffix(string(e.ID), e.Name), "_-.:"))
}

// Identity is Identify for this message. Ask for it before Calls.
func (m *Message) Identity() tool.Message {
	name := Identify(m.id, m.entries())
	if name.ID != "" && !name.Unique {
		name.ID += m.created // Some servers draw the id from a few hundred.
	}
	return name
}

func (m *Message) entries() []envelope.Entry {
	entries := make([]envelope.Entry, min(len(m.calls), maxCalls))
	for i := range entries {
		entries[i] = m.calls[i].Entry
	}
	return entries
}

// Calls gives the calls to run. One whose id is missing or stands twice gets an id that is made of the seed.
func (m *Message) Calls(seed string) []envelope.Entry {
	taken := map[tool.CallID]bool{"": true}
	for i := range m.calls {
		c := &m.calls[i]
		for try := 0; taken[c.ID] || len(c.ID) > maxIDBytes; try++ {
			c.ID = envelope.NewID(fmt.Sprint(seed, " ", i, " ", try))
		}
		taken[c.ID] = true
	}
	return m.entries()
}

// Dropped gives the outcome of a call that the provider could not read, and so left out of a message that has no
// other. Without a result the run would end there. It gives none for any other message.
func (m *Message) Dropped(seed string) []Outcome {
	if len(m.calls) > 0 || !m.Stop.malformed {
		return nil
	}
	r := tool.Refuse(tool.Errorf(tool.InvalidParameters, tool.CodeInvalidJSON, "No tool ran: your call could not be read, and was dropped. "+
		"Send it again as a function call to one of the tools that you were given, with one JSON object as its arguments, in smaller pieces if it is long.%s", m.Stop.Note()))
	if m.detail != "" {
		r.Error.Message += fmt.Sprintf(" It added: %q", text.Clip(m.detail, 500))
	}
	r.CallID, r.Text, r.Attempts = envelope.NewID(seed), r.Explain(), 1
	return []Outcome{{Entry: envelope.Entry{ID: r.CallID}, Result: r}}
}

// A Parser finds the calls in a text, and returns the text that remains.
type Parser func(text string) (calls []envelope.Entry, rest string)

// AdoptTextCalls turns the calls in the message's text into proper ones, if it has no others.
func (m *Message) AdoptTextCalls(parse Parser) {
	if len(m.calls) > 0 {
		return
	}
	var found []envelope.Entry
	switch {
	case m.Format == Responses:
		for i, item := range m.blocks {
			if item.str("type") == "message" {
				m.blocks[i], found = takeFromContent(item, parse, found)
			}
		}
	case m.Format == OpenAI || m.head.get("content") != nil:
		m.head, found = takeFromContent(m.head, parse, nil)
	default:
		m.blocks, found = takeFromParts(m.blocks, parse)
	}
	if said := m.head.get("content"); len(found) > 0 && m.Format != OpenAI && said != nil {
		m.head, m.blocks = m.head.without("content"), []object{textBlock(m.Format, stringOf(said))}
	}
	for _, e := range found {
		e.ID, e.CutOff = "", e.CutOff || m.Stop.Cuts(false, false) // The text itself shows where it was cut.
		m.calls, m.blocks = append(m.calls, call{Entry: e, place: len(m.blocks)}), append(m.blocks, object{})
	}
}

func takeFromContent(holder object, parse Parser, before []envelope.Entry) (object, []envelope.Entry) {
	var rest any
	var found []envelope.Entry
	if content := holder.get("content"); content.Kind() == '"' {
		found, rest = parse(stringOf(content))
	} else {
		rest, found = takeFromParts(objectsOf(content), parse)
	}
	if len(found) == 0 {
		return holder, before
	}
	return holder.with("content", rest), append(before, found...)
}

// takeFromParts reads the parts as one text, since a quotation may span them.
func takeFromParts(parts []object, parse Parser) ([]object, []envelope.Entry) {
	isText := func(p object) bool {
		kind := cmp.Or(p.str("type"), "text")
		return p.get("text") != nil && (kind == "text" || kind == "output_text") && string(p.get("thought")) != "true"
	}
	var whole strings.Builder
	for _, part := range parts {
		if isText(part) {
			whole.WriteString(part.str("text"))
		}
	}
	found, rest := parse(whole.String())
	if len(found) == 0 {
		return parts, nil
	}
	first := parts[slices.IndexFunc(parts, isText)]
	return append(slices.DeleteFunc(parts, isText), first.with("text", rest)), found
}
