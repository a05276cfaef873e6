package llm

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"
)

type response struct {
	Status     string `json:"status"`
	Incomplete struct {
		Reason string `json:"reason"`
	} `json:"incomplete_details"`
	Output []json.RawMessage `json:"output"`
	Usage  struct {
		Input  int64 `json:"input_tokens"`
		Output int64 `json:"output_tokens"`
	} `json:"usage"`
}

func (r response) holdsReply() bool { return r.Output != nil && r.Status != "failed" }

type responseItem struct {
	Type, Status, Name, Arguments string
	CallID                        string `json:"call_id"`
	Content                       []struct{ Text, Refusal string }
}

func (c *Client) response(ctx context.Context, r Request, adapted bool) (*Reply, error) {
	answer, err := post[response](ctx, c, r, c.endpoint("/responses"), c.openAIHeader(), c.responseRequest(r, adapted))
	if err != nil {
		return nil, err
	}
	if answer.Incomplete.Reason == "content_filter" {
		return nil, refused("its server's content filter stopped the reply")
	}
	reply := &Reply{Cut: answer.Status != "completed" && answer.Status != "", InputTokens: answer.Usage.Input, OutputTokens: answer.Usage.Output}
	// The items go back as they came. Reasoning may not stand without the item that it led to.
	var kept []json.RawMessage
	said, called := 0, false
	for i, raw := range answer.Output {
		var item responseItem
		_ = json.Unmarshal(raw, &item) // An item of another shape has no type that is known here.
		switch item.Type {
		case "reasoning":
			kept = append(kept, raw)
			continue
		case "function_call":
			called = true
			call := Call{item.CallID, item.Name, item.Arguments}
			if item.Status != "completed" && (item.Status != "" || reply.Cut && i == len(answer.Output)-1) {
				reply.Cut, kept = true, kept[:said]
				reply.Unfinished = append(reply.Unfinished, call)
				continue
			}
			if call.wellFormed() != call.Arguments {
				raw = callItem(call)
			}
			reply.Calls = append(reply.Calls, call)
		case "message":
			for _, part := range item.Content {
				if part.Refusal != "" {
					return nil, refused(part.Refusal)
				}
				reply.Text += part.Text
			}
		}
		kept = append(kept, raw)
		said = len(kept)
	}
	reply.Text, kept = strings.TrimSpace(reply.Text), kept[:said]
	if !called {
		c.findTextCalls(r, reply)
		for _, call := range reply.Calls {
			kept = append(kept, callItem(call))
		}
	}
	reply.echo = marshal(kept)
	return reply, nil
}

func callItem(call Call) json.RawMessage {
	return marshal(object{"type": "function_call", "call_id": call.ID, "name": cmp.Or(call.Name, "unnamed"), "arguments": call.wellFormed()})
}

// responseRequest stores nothing at the server, so the reasoning comes back encrypted and is sent again.
func (c *Client) responseRequest(r Request, noReasoning bool) object {
	input := []any{object{"role": "user", "content": r.Prompt}}
	for _, turn := range r.Turns {
		var items []json.RawMessage
		_ = json.Unmarshal(turn.echo, &items) // response made it.
		for _, item := range items {
			input = append(input, item)
		}
		for i, result := range turn.Results {
			input = append(input, object{"type": "function_call_output", "call_id": turn.Calls[i].ID, "output": result.Text})
		}
		if turn.Note != "" {
			input = append(input, object{"role": "user", "content": turn.Note})
		}
	}
	body := object{"model": c.Model, "instructions": r.System, "input": input, "store": false}
	if !noReasoning {
		body["include"] = []string{"reasoning.encrypted_content"}
	}
	var tools []object
	for _, spec := range r.Tools {
		// Left out, strict would be true, and make every optional parameter required.
		tools = append(tools, object{"type": "function", "name": spec.Name, "description": spec.Description, "parameters": spec.Schema, "strict": false})
	}
	if tools != nil {
		body["tools"] = tools
	}
	if c.MaxTokens > 0 {
		body["max_output_tokens"] = c.MaxTokens
	}
	return body
}
