package llm

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"strings"
)

type completion struct {
	Choices []struct {
		FinishReason string `json:"finish_reason"`
		Message      struct {
			Content json.RawMessage `json:"content"`
			Refusal string          `json:"refusal"`
			// Servers give a model's reasoning under one of these names, and want it back under the same.
			ReasoningContent json.RawMessage `json:"reasoning_content"`
			Reasoning        json.RawMessage `json:"reasoning"`
			ReasoningDetails json.RawMessage `json:"reasoning_details"`
			ToolCalls        []struct {
				ID       string `json:"id"`
				Function struct {
					Name      string          `json:"name"`
					Arguments json.RawMessage `json:"arguments"`
				} `json:"function"`
				// Extra is where some servers keep a signature that they want back.
				Extra json.RawMessage `json:"extra_content"`
			} `json:"tool_calls"`
		} `json:"message"`
	} `json:"choices"`
	Usage struct {
		Prompt     int64 `json:"prompt_tokens"`
		Completion int64 `json:"completion_tokens"`
	} `json:"usage"`
}

func (c completion) holdsReply() bool { return len(c.Choices) > 0 }

func (c *Client) openAIHeader() http.Header {
	header := http.Header{}
	if c.key != "" {
		header.Set("Authorization", "Bearer "+c.key)
	}
	if c.key != "" && c.azure() {
		header.Set("Api-Key", c.key)
	}
	return header
}

func (c *Client) chatCompletion(ctx context.Context, r Request, adapted bool) (*Reply, error) {
	messages := chatMessages(r)
	answer, err := post[completion](ctx, c, r, c.endpoint("/chat/completions"), c.openAIHeader(), c.chatRequest(r, messages, adapted))
	if err != nil {
		return nil, err
	}
	choice := answer.Choices[0]
	message := choice.Message
	if message.Refusal != "" || choice.FinishReason == "content_filter" {
		return nil, refused(cmp.Or(message.Refusal, "its server's content filter stopped the reply"))
	}
	reply := &Reply{Text: visibleText(message.Content), Cut: wasCut(choice.FinishReason), InputTokens: answer.Usage.Prompt, OutputTokens: answer.Usage.Completion}
	var extras []json.RawMessage
	for _, call := range message.ToolCalls {
		var arguments string
		if json.Unmarshal(call.Function.Arguments, &arguments) != nil {
			arguments = string(call.Function.Arguments) // Some servers send the object itself.
		}
		reply.Calls = append(reply.Calls, Call{cmp.Or(call.ID, rand.Text()[:9]), call.Function.Name, arguments})
		extras = append(extras, call.Extra)
	}
	if n := len(reply.Calls); n == 0 {
		c.findTextCalls(r, reply)
	} else if reply.Cut {
		reply.Calls, reply.Unfinished = reply.Calls[:n-1], reply.Calls[n-1:]
	}
	var calls []object
	for i, call := range reply.Calls {
		echo := object{"id": call.ID, "type": "function", "function": object{"name": cmp.Or(call.Name, "unnamed"), "arguments": call.wellFormed()}}
		if i < len(extras) && extras[i] != nil {
			echo["extra_content"] = extras[i]
		}
		calls = append(calls, echo)
	}
	// Some chat templates insist that the roles take turns, so even an empty reply is sent back.
	echo := object{"role": "assistant", "content": cmp.Or(reply.Text, "(no reply)")}
	if calls != nil {
		echo["content"], echo["tool_calls"] = reply.Text, calls
	}
	if bytes.Contains(message.ReasoningDetails, []byte(`"anthropic-claude`)) { // OpenRouter names the format.
		reply.prefix, reply.unsigned = digest(messages), marshal(echo)
	}
	// DeepSeek refuses a history in which any reply lacks its reasoning, even one with no call or an empty one.
	for name, value := range map[string]json.RawMessage{
		"reasoning": message.Reasoning, "reasoning_content": message.ReasoningContent, "reasoning_details": message.ReasoningDetails,
	} {
		if value != nil && string(value) != "null" {
			echo[name] = value
		}
	}
	reply.echo = marshal(echo)
	return reply, nil
}

// wellFormed gives the arguments as JSON, since servers that parse the history refuse anything else.
func (c Call) wellFormed() string {
	if json.Valid([]byte(c.Arguments)) {
		return c.Arguments
	}
	return string(marshal(object{"malformed_arguments": c.Arguments}))
}

// visibleText reads content that is text or a list of parts, without the thinking that local models put first.
func visibleText(content json.RawMessage) string {
	var parts []struct{ Text string }
	var all strings.Builder
	var s string
	if json.Unmarshal(content, &s) != nil && json.Unmarshal(content, &parts) == nil {
		for _, part := range parts {
			all.WriteString(part.Text)
		}
		s = all.String()
	}
	if s = strings.TrimSpace(s); strings.HasPrefix(s, "<think>") {
		_, s, _ = strings.Cut(s, "</think>")
	}
	return strings.TrimSpace(s)
}

func chatMessages(r Request) []any {
	messages := []any{object{"role": "system", "content": r.System}, object{"role": "user", "content": r.Prompt}}
	for _, turn := range r.Turns {
		messages = append(messages, turn.after(messages))
		for i, result := range turn.Results {
			if i == len(turn.Results)-1 && turn.Note != "" { // Some servers take no user message after a tool's.
				result.Text += "\n\n" + turn.Note
			}
			messages = append(messages, object{"role": "tool", "tool_call_id": turn.Calls[i].ID, "content": result.Text})
		}
		if len(turn.Results) == 0 {
			messages = append(messages, object{"role": "user", "content": turn.Note})
		}
	}
	return messages
}

func (c *Client) chatRequest(r Request, messages []any, adapted bool) object {
	body := object{"model": c.Model, "messages": messages}
	var tools []object
	for _, spec := range r.Tools {
		tools = append(tools, object{"type": "function", "function": object{"name": spec.Name, "description": spec.Description, "parameters": spec.Schema}})
	}
	if tools != nil {
		body["tools"] = tools
	}
	// Servers refuse a request that has the limit under both names.
	if c.MaxTokens > 0 && c.Request["max_tokens"] == nil && c.Request["max_completion_tokens"] == nil {
		body[c.limitName(adapted)] = c.MaxTokens
	}
	return body
}

// limitName is the server's likely name for the limit of a reply, or else the other one. OpenAI's reasoning models
// know only the new name, also behind a gateway. Many others know only the old one, also on Azure.
func (c *Client) limitName(other bool) string {
	if likelyNew := c.official() || c.azure(); likelyNew != other {
		return "max_completion_tokens"
	}
	return "max_tokens"
}
