// Package message reads a model's message in the shapes of the providers, and writes what goes back to them:
// the history with the calls' results, and the definitions of tools. It runs nothing.
package message

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Format is the shape of one provider's API.
type Format string

// The formats.
const (
	OpenAI    Format = "openai"
	Responses Format = "openai-responses"
	Anthropic Format = "anthropic"
	Bedrock   Format = "bedrock"
	Gemini    Format = "gemini"
)

// ParseFormat takes the empty name too, which means none.
func ParseFormat(name string) (Format, error) {
	if !slices.Contains([]Format{"", OpenAI, Responses, Anthropic, Bedrock, Gemini}, Format(name)) {
		return "", fmt.Errorf("the format is openai, openai-responses, anthropic, bedrock or gemini, not %q", name)
	}
	return Format(name), nil
}

// MaxOwnBytes bounds what a message has beside its calls' arguments, since all of that must be given back.
const MaxOwnBytes = 2 << 20

// A Message is what a model said in one response.
type Message struct {
	Format Format
	Stop   Stop
	// id is the response's own, and created its time, if it has them.
	id, created string
	// detail is what the provider says of the stop reason, if anything.
	detail string
	// head is the message, and blocks the list in which its calls stand. The Responses API has only the list.
	head   object
	blocks []object
	calls  []call
}

// Options says how to read a response.
type Options struct {
	// Format, if empty, is told by the shape.
	Format     Format
	StopReason string
	// Schema gives the JSON Schema of the tool with this name, or "".
	Schema func(name string) string
}

// Read takes a provider's whole response, or its message alone. An error is the caller's mistake, never the model's.
func Read(response string, o Options) (*Message, error) {
	whole := value(strings.TrimSpace(response))
	if !whole.IsValid(lenient...) {
		return nil, errors.New("the response is not JSON")
	}
	m := &Message{}
	reasons, err := m.unwrap(whole)
	if err != nil {
		return nil, err
	}
	m.Stop = StopOf(o.StopReason + " " + reasons)
	if m.Format != "" && o.Format != "" && m.Format != o.Format {
		return nil, fmt.Errorf("the format is %s, but the response has the shape of %s", o.Format, m.Format)
	}
	if m.Format == "" && (o.Format == Responses || o.Format == Gemini) {
		return nil, fmt.Errorf("for %s, give its own response, not a message in another shape", o.Format)
	}
	if m.Format = cmp.Or(m.Format, o.Format); m.Format == "" { // It has only text, which several providers write alike.
		m.Format = map[bool]Format{true: Anthropic, false: OpenAI}[m.head.get("content").Kind() == '[']
	}
	m.clean()
	own := len(encode(m.head))
	for i, block := range m.blocks {
		own += len(encode(block))
		if c, ok := readCall(m.Format, block, o.Schema); ok {
			c.place, own = i, own-c.size
			m.calls = append(m.calls, c)
		}
	}
	if own > MaxOwnBytes {
		return nil, fmt.Errorf("beside its calls' arguments the message has %d bytes, and the limit is %d MiB; leave its media out", own, MaxOwnBytes>>20)
	}
	m.markCutOff()
	return m, nil
}

// unwrap finds the message and its format, as far as the shape tells, and returns the reasons for its end.
func (m *Message) unwrap(whole value) (reasons string, err error) {
	o := objectOf(whole)
	m.id = cmp.Or(o.str("id", "responseId", "response_id"), o.obj("ResponseMetadata").str("RequestId"))
	m.created = string(o.get("created", "created_at"))
	switch choices := listOf(o.get("choices", "candidates")); {
	case len(choices) > 1:
		return "", fmt.Errorf("the response has %d alternatives; give the one that is to run", len(choices))
	case whole.Kind() == '[':
		return m.takeItems(whole)
	case o.get("output").Kind() == '[':
		reasons, err = m.takeItems(o.get("output"))
		return reasons + cmp.Or(o.obj("incomplete_details").str("reason"), o.str("status")), err
	case o.get("choices") != nil && len(choices) == 1:
		m.Format, o = OpenAI, objectOf(choices[0])
	case len(choices) == 1:
		return m.takeCandidate(objectOf(choices[0])), nil
	case o.get("candidates", "promptFeedback", "prompt_feedback") != nil, o.get("finishReason") != nil, o.obj("content").str("role") == "model":
		return m.takeCandidate(o), nil // A prompt that was blocked has no content.
	case o.str("role") == "model":
		return m.takeCandidate(newObject("content", o)), nil
	case o.obj("output").obj("message") != nil:
		m.Format, o = Bedrock, o.with("message", o.obj("output").get("message"))
	case o.str("type") == "message" && o.get("usage", "stop_reason") != nil:
		m.Format, o = Anthropic, o.with("message", o.only("role", "content")).without("content")
	}
	return m.takeMessage(o)
}

// takeMessage takes a message with a role, or what holds one beside its reason.
func (m *Message) takeMessage(holder object) (reasons string, err error) {
	if m.head = holder.obj("message"); m.head == nil {
		m.head = holder.without("stop_reason", "stopReason", "finish_reason")
	}
	if m.head.str("role") != "assistant" {
		return "", errors.New("expected a provider's whole response, an assistant message, or the output of a Responses request")
	}
	keys := []string{"stop_reason", "stopReason", "done_reason", "finish_reason", "native_finish_reason"}
	if m.Format == OpenAI {
		keys = keys[1:] // In a choice, vLLM has the token that ended the message under that key.
	}
	reasons = reasonsOf(holder, keys...) + reasonsOf(m.head)
	content := objectsOf(m.head.get("content"))
	switch {
	case m.Format != "":
	case len(listOf(m.head.get("tool_calls"))) > 0:
		m.Format = OpenAI
	case slices.ContainsFunc(content, func(b object) bool { return b.get("type") == nil }):
		m.Format = Bedrock
	case slices.ContainsFunc(content, func(b object) bool { return b.str("type") != "text" && b.str("type") != "refusal" }):
		m.Format = Anthropic
	}
	if m.Format != "" && holder.get("finish_reason", "stop_reason").Kind() == 'n' || string(holder.get("done")) == "false" {
		reasons += unfinished
	}
	if m.head.obj("function_call") != nil {
		return "", errors.New("the message has a function_call; ask the provider with tools, not with functions")
	}
	return reasons, nil
}

func (m *Message) takeItems(items value) (reasons string, err error) {
	m.Format, m.blocks = Responses, objectsOf(items)
	if len(m.blocks) < len(listOf(items)) {
		return "", errors.New("expected the output of a Responses request, whose items are objects")
	}
	for _, item := range m.blocks {
		if item.get("text", "function", "toolUse", "functionCall") != nil || item.str("type") == "tool_use" {
			return "", errors.New("expected the whole assistant message, not its content or its tool_calls")
		}
		reasons += reasonsOf(item)
	}
	return reasons, nil
}

func (m *Message) takeCandidate(candidate object) (reasons string) {
	m.Format, m.head = Gemini, candidate.obj("content").with("role", "model")
	m.detail = candidate.str("finishMessage", "finish_message")
	// Protobuf's JSON may give an enum as its number, and Google's older SDKs do.
	if number := candidate.get("finishReason", "finish_reason"); number.Kind() == '0' {
		return cmp.Or(map[string]string{"1": "STOP", "2": "MAX_TOKENS", "3": "SAFETY", "10": "MALFORMED_FUNCTION_CALL"}[string(number)], string(number))
	}
	return reasonsOf(candidate, "finishReason", "finish_reason")
}

// listKey names the list of the head in which calls stand.
func (m *Message) listKey() string {
	return map[Format]string{OpenAI: "tool_calls", Anthropic: "content", Bedrock: "content", Gemini: "parts"}[m.Format]
}

// clean takes the blocks out of the head, and drops what no request takes: empty text, and fields of responses.
func (m *Message) clean() {
	if m.Format != Responses {
		list := m.head.get(m.listKey())
		m.blocks, m.head = objectsOf(list), forRequest(m.head).without("annotations")
		if list.Kind() != '"' {
			m.head = m.head.without(m.listKey())
		}
	}
	if audio := m.head.obj("audio"); audio != nil {
		m.head = m.head.with("audio", audio.only("id"))
	}
	for i, block := range m.blocks {
		if m.Format == Gemini && block.obj("function_call") != nil { // It takes both spellings, and its SDK writes either.
			block = block.with("functionCall", block.get("function_call")).without("function_call")
		}
		m.blocks[i] = forRequest(block).without("index")
	}
}

// forRequest drops nulls, and the fields that SDKs and responses add.
func forRequest(o object) object {
	o = o.without("parsed", "parsed_arguments", "parsed_output", "created_by")
	return slices.DeleteFunc(o, func(m member) bool { return m.value.Kind() == 'n' && m.key != "content" })
}

// isBlank reports whether a block is text that says nothing, and carries no signature.
func isBlank(block object) bool {
	return block.get("text") != nil && strings.TrimSpace(block.str("text")) == "" && block.get("thoughtSignature", "thought_signature") == nil
}

func (m *Message) markCutOff() {
	for i := range m.calls {
		c, last := &m.calls[i], i == len(m.calls)-1
		// Some servers put a message's text last, whenever it was written.
		followed := last && slices.ContainsFunc(m.blocks[c.place+1:], func(b object) bool {
			return b.str("type") != "message" && b.str("text")+string(b.get("thinking")) != ""
		})
		if m.Stop.Cuts(last, followed) {
			c.CutOff = true
		}
	}
}
