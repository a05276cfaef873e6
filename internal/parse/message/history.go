package message

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/parse/envelope"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// unreadable stands in for arguments that were cut off. A model tends to repeat what it sees in its history.
const unreadable = `{"invalid_arguments": true}`

// An Outcome is a call as the batch took it, and its result.
type Outcome struct {
	envelope.Entry
	Result *tool.Result
	// Repaired holds the arguments that ran, where NeedsRepair.
	Repaired string
}

// NeedsRepair reports whether the arguments were understood, but cannot stand in the history as they were written.
func (o Outcome) NeedsRepair() bool { return len(o.Result.Repairs) > 0 && !isObject(o.Arguments) }

// History gives the JSON list of messages to append: the model's own, with a block for each call that was made, and
// then the results. Of arguments, texts and images that have more than limit bytes, it says that they are left out.
func (m *Message) History(outcomes []Outcome, limit int) string {
	groups := make([][]Outcome, len(m.calls))
	var told []object
	for _, o := range outcomes {
		if len(m.calls) == 0 { // It was Dropped, so there is no call to answer.
			told = append(told, m.asUser(o.Result.Text))
			continue
		}
		top, _, _ := strings.Cut(o.Position, "#")
		i, _ := strconv.Atoi(top) // The batch wrote it.
		groups[i] = append(groups[i], o)
	}
	var blocks, answers []object
	next := 0
	for place, block := range m.blocks {
		if next == len(m.calls) || m.calls[next].place != place {
			if kept, ok := withoutBlanks(block); !isBlank(block) && (ok || block.str("type") != "message") {
				blocks = append(blocks, kept)
			}
			continue
		}
		c, group := m.calls[next], groups[next]
		if next++; c.freeText && len(group) > 0 {
			block = block.with(map[Format]string{OpenAI: "id", Responses: "call_id"}[m.Format], string(c.ID))
			blocks, answers = append(blocks, block), append(answers, m.answer(block, asOne(c.ID, group), limit))
			continue
		}
		for _, o := range group {
			written := m.write(block, o, limit)
			blocks, answers, block = append(blocks, written), append(answers, m.answer(written, o, limit)), nil
		}
	}
	return string(encode(append(m.assemble(blocks, answers), told...)))
}

func (m *Message) asUser(words string) object {
	if m.Format == OpenAI || m.Format == Responses {
		return newObject("role", "user", "content", words)
	}
	return newObject("role", "user", m.listKey(), []object{textBlock(m.Format, words)})
}

func (m *Message) assemble(blocks, answers []object) (messages []object) {
	if m.Format == Responses {
		return append(blocks, answers...)
	}
	head, speaks := withoutBlanks(m.head)
	if !speaks && head.get("content") != nil {
		head = head.with("content", value("null"))
	}
	if len(blocks) > 0 {
		messages = append(messages, head.with(m.listKey(), blocks))
	} else if speaks || head.get("refusal", "audio") != nil {
		messages = append(messages, head)
	}
	if m.Format == OpenAI || len(answers) == 0 {
		return append(messages, answers...)
	}
	return append(messages, newObject("role", "user", m.listKey(), answers))
}

// withoutBlanks drops the empty text of a message's content, and reports whether any content is left.
func withoutBlanks(message object) (object, bool) {
	content := message.get("content")
	if content.Kind() != '[' || message.get("role") == nil {
		return message, strings.TrimSpace(stringOf(content)) != ""
	}
	parts := slices.DeleteFunc(objectsOf(content), isBlank)
	for i := range parts {
		parts[i] = forRequest(parts[i])
	}
	return message.with("content", parts), len(parts) > 0
}

// asOne lets a call in free text keep its one block, even if the text was an envelope of several.
func asOne(id tool.CallID, group []Outcome) Outcome {
	if len(group) == 1 {
		return group[0]
	}
	var results []*tool.Result
	for _, o := range group {
		results = append(results, o.Result)
	}
	return Outcome{Entry: envelope.Entry{ID: id}, Result: envelope.Join(results)}
}

// write keeps the other fields of the block, where some providers put a signature.
func (m *Message) write(block object, o Outcome, limit int) object {
	name, id, arguments := safeName(m.Format, cmp.Or(o.Result.Tool, o.Name)), string(o.ID), o.Arguments
	if block.str("namespace", "toolset_name") != "" {
		name = safeName(m.Format, block.str("name"))
	}
	switch {
	case o.CutOff && o.Result.Status == tool.Refused:
		arguments = unreadable // What an SDK made of them would look like a call to send again.
	case isObject(arguments):
	case isObject(o.Repaired):
		arguments = o.Repaired
	default:
		arguments = "{}"
	}
	if len(arguments) > limit {
		arguments = fmt.Sprintf(`{"left_out": "The %d bytes of these arguments are too many to show again."}`, len(arguments))
	}
	switch m.Format {
	case OpenAI:
		return block.with("id", id, "type", "function", "function", forRequest(block.obj("function")).with("name", name, "arguments", arguments))
	case Responses:
		return block.with("type", "function_call", "call_id", id, "name", name, "arguments", arguments)
	case Anthropic:
		return block.with("type", "tool_use", "id", id, "name", name, "input", value(arguments))
	case Bedrock:
		return block.with("toolUse", block.obj("toolUse").with("toolUseId", id, "name", name, "input", value(arguments)))
	case Gemini:
	}
	fields := forRequest(block.obj("functionCall")).without("willContinue", "will_continue", "partialArgs", "partial_args")
	if fields.str("id") != "" { // Some of Gemini's APIs give none, and take none.
		fields = fields.with("id", id)
	}
	return block.with("functionCall", fields.with("name", name, "args", value(arguments)))
}

func textBlock(f Format, words string) object {
	if kind := map[Format]string{Anthropic: "text", Responses: "input_text"}[f]; kind != "" {
		return newObject("type", kind, "text", words)
	}
	return newObject("text", words)
}

// answer writes the result of the call that stands in the block.
func (m *Message) answer(block object, o Outcome, limit int) object {
	id, ok := string(o.ID), o.Result.Status == tool.OK || o.Result.Status == tool.Running
	words, images := m.shown(o.Result, limit)
	parts := append([]object{textBlock(m.Format, words)}, images...)
	content := encode(words)
	if len(images) > 0 {
		content = encode(parts)
	}
	switch m.Format {
	case OpenAI:
		return newObject("role", "tool", "tool_call_id", id, "content", words)
	case Responses:
		item := block.only("caller").with("type", block.str("type")+"_output", "call_id", id)
		if block.str("type") == "apply_patch_call" {
			return item.with("status", map[bool]string{true: "completed", false: "failed"}[ok], "output", words)
		}
		return item.with("output", content)
	case Anthropic:
		return block.only("toolset_name").with("type", "tool_result", "tool_use_id", id, "content", content, "is_error", !ok)
	case Bedrock: // Only some of its models take a status, and the text says what went wrong.
		return newObject("toolResult", newObject("toolUseId", id, "content", parts))
	case Gemini:
	}
	response := block.obj("functionCall").only("id", "name").with("response", newObject(map[bool]string{true: "output", false: "error"}[ok], words))
	if len(images) > 0 {
		response = response.with("parts", images)
	}
	return newObject("functionResponse", response)
}

// shown gives a result's text, which is never blank, and the images that the provider takes.
func (m *Message) shown(r *tool.Result, limit int) (words string, images []object) {
	words = r.Text
	if strings.TrimSpace(words) == "" {
		words = r.Tool + " succeeded with no text output."
	}
	if len(words) > limit {
		words = fmt.Sprintf("%s\n[The rest is left out, since this message's results are too large together. %s has it, under the execution_id %q.]",
			text.Head(words, limit), tool.ReadOutput, r.ExecutionID)
	}
	for _, p := range r.Content {
		kind, data := strings.TrimPrefix(p.MIMEType, "image/"), base64.StdEncoding.EncodeToString(p.Data)
		switch {
		case r.Status != tool.OK, p.Type != "image", !slices.Contains([]string{"png", "jpeg", "gif", "webp"}, kind), m.Format == OpenAI, m.Format == Gemini && kind == "gif":
		case len(data)*len(r.Content) > limit:
			words += "\n[An image is left out, since this message's results are too large together.]"
		case m.Format == Responses:
			images = append(images, newObject("type", "input_image", "image_url", "data:"+p.MIMEType+";base64,"+data, "detail", "auto"))
		case m.Format == Anthropic:
			images = append(images, newObject("type", "image", "source", newObject("type", "base64", "media_type", p.MIMEType, "data", data)))
		case m.Format == Bedrock:
			images = append(images, newObject("image", newObject("format", kind, "source", newObject("bytes", data))))
		default:
			images = append(images, newObject("inlineData", newObject("mimeType", p.MIMEType, "data", data)))
		}
	}
	return words, images
}
