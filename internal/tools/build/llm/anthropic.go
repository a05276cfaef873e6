package llm

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
)

const anthropicMaxTokens = 16384

type anthropicMessage struct {
	Content    []json.RawMessage `json:"content"`
	StopReason string            `json:"stop_reason"`
	Usage      struct {
		Input      int64 `json:"input_tokens"`
		CacheWrite int64 `json:"cache_creation_input_tokens"`
		CacheRead  int64 `json:"cache_read_input_tokens"`
		Output     int64 `json:"output_tokens"`
	} `json:"usage"`
}

func (m anthropicMessage) holdsReply() bool { return m.Content != nil || m.StopReason != "" }

func (c *Client) message(ctx context.Context, r Request) (*Reply, error) {
	header := http.Header{"Anthropic-Version": {"2023-06-01"}}
	if c.key != "" {
		header.Set("X-Api-Key", c.key)
	}
	messages := anthropicMessages(r)
	answer, err := post[anthropicMessage](ctx, c, r, c.endpoint("/v1/messages", "/v1"), header, c.messageRequest(r, messages))
	if err != nil {
		return nil, err
	}
	reply := &Reply{
		Cut:         wasCut(answer.StopReason),
		InputTokens: answer.Usage.Input + answer.Usage.CacheWrite + answer.Usage.CacheRead, OutputTokens: answer.Usage.Output,
	}
	// Thinking goes back exactly as it came, since its signature is checked.
	var kept, thinking []json.RawMessage
	said, called := 0, false
	for i, raw := range answer.Content {
		var block struct {
			Type, Text, ID, Name string
			Input                json.RawMessage
		}
		switch err := json.Unmarshal(raw, &block); {
		case err != nil, block.Type == "text" && strings.TrimSpace(block.Text) == "": // The server refuses its own blank text.
			continue
		case block.Type == "tool_use" && reply.Cut && i == len(answer.Content)-1:
			called = true
			reply.Unfinished = append(reply.Unfinished, Call{block.ID, block.Name, string(block.Input)})
			continue
		case block.Type == "tool_use":
			called = true
			reply.Calls, said = append(reply.Calls, Call{block.ID, block.Name, string(block.Input)}), len(kept)+1
		case block.Type == "text":
			reply.Text, said = reply.Text+block.Text, len(kept)+1
		default:
			thinking = append(thinking, raw)
		}
		kept = append(kept, raw)
	}
	if answer.StopReason == "refusal" {
		return nil, refused(reply.Text)
	}
	if !called {
		c.findTextCalls(r, reply)
	}
	if !called && len(reply.Calls) > 0 {
		kept = slices.Concat(thinking, blocksOf(reply))
		said = len(kept)
	}
	if said > 0 { // A message may neither be empty nor end in thinking.
		reply.echo = marshal(object{"role": "assistant", "content": kept[:said]})
		plain := slices.DeleteFunc(slices.Clone(kept[:said]), func(block json.RawMessage) bool {
			return slices.ContainsFunc(thinking, func(thought json.RawMessage) bool { return bytes.Equal(thought, block) })
		})
		reply.prefix, reply.unsigned = digest(messages), marshal(object{"role": "assistant", "content": plain})
	}
	return reply, nil
}

// blocksOf writes a reply whose calls came as text as if they had been proper ones.
func blocksOf(reply *Reply) (blocks []json.RawMessage) {
	if reply.Text != "" {
		blocks = append(blocks, marshal(object{"type": "text", "text": reply.Text}))
	}
	for _, call := range reply.Calls {
		input := json.RawMessage(call.Arguments)
		if !json.Valid(input) || !strings.HasPrefix(call.Arguments, "{") {
			input = marshal(object{"malformed_arguments": call.Arguments})
		}
		blocks = append(blocks, marshal(object{"type": "tool_use", "id": call.ID, "name": cmp.Or(call.Name, "unnamed"), "input": input}))
	}
	return blocks
}

func anthropicMessages(r Request) []any {
	var messages []any
	user := []object{{"type": "text", "text": r.Prompt}}
	for _, turn := range r.Turns {
		if turn.echo != nil {
			messages = append(messages, object{"role": "user", "content": user})
			messages, user = append(messages, turn.after(messages)), nil
		}
		for i, result := range turn.Results {
			user = append(user, object{"type": "tool_result", "tool_use_id": turn.Calls[i].ID, "content": result.Text, "is_error": result.Failed})
		}
		if turn.Note != "" {
			user = append(user, object{"type": "text", "text": turn.Note})
		}
	}
	return append(messages, object{"role": "user", "content": user})
}

func (c *Client) messageRequest(r Request, messages []any) object {
	body := object{"model": c.Model, "max_tokens": cmp.Or(c.MaxTokens, anthropicMaxTokens), "system": r.System, "messages": messages}
	var tools []object
	for _, spec := range r.Tools {
		tools = append(tools, object{"name": spec.Name, "description": spec.Description, "input_schema": spec.Schema})
	}
	if tools != nil {
		body["tools"] = tools
	}
	return body
}
