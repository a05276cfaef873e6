package llm_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/build/llm"
)

// A talk is a conversation with a server that gives one answer, in which "#" counts the requests.
type talk struct {
	llm.Request
	t      *testing.T
	client *llm.Client
	sent   []string
}

func newTalk(t *testing.T, settings llm.Settings, answer string) *talk {
	c := &talk{t: t, Request: llm.Request{Prompt: "hello", Tools: []*tool.Spec{{Name: "f", Schema: []byte(`{}`)}}}}
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		c.sent = append(c.sent, r.URL.Path+" "+string(body))
		if settings.Model == "reasoner" && strings.Contains(string(body), `"max_tokens"`) {
			http.Error(w, `{"error": {"message": "Use 'max_completion_tokens' instead."}}`, http.StatusBadRequest)
			return
		}
		if settings.Model == "mistral" && strings.Contains(string(body), `"max_completion_tokens"`) {
			http.Error(w, `{"detail": [{"type": "extra_forbidden", "loc": ["body", "max_completion_tokens"]}]}`, http.StatusUnprocessableEntity)
			return
		}
		if settings.Model == "no reasoner" && strings.Contains(string(body), "encrypted_content") {
			http.Error(w, `{"error": {"message": "Encrypted content is not supported with this model.", "param": "include"}}`, http.StatusBadRequest)
			return
		}
		_, _ = io.WriteString(w, strings.ReplaceAll(answer, "#", fmt.Sprint(len(c.sent))))
	}))
	t.Cleanup(web.Close)
	settings.BaseURL = web.URL + settings.BaseURL
	var err error
	if c.client, err = llm.New(settings); err != nil {
		t.Fatal(err)
	}
	return c
}

// next takes a turn, and gives the request that was sent.
func (c *talk) next() string {
	reply, err := c.client.Complete(c.t.Context(), c.Request)
	if err != nil {
		c.t.Fatal(err)
	}
	turn := &llm.Turn{Reply: reply, Note: "go on"}
	for range reply.Calls {
		turn.Results = append(turn.Results, llm.Result{Text: "done"})
	}
	c.Turns = append(c.Turns, turn)
	return c.sent[len(c.sent)-1]
}

const chatCall = `"tool_calls":[{"id":"call#","function":{"name":"f","arguments":"{}"}}]`

func TestSignedThinkingGoesBackOnlyAfterWhatItFollowed(t *testing.T) {
	for provider, answer := range map[string]string{
		"anthropic": `{"content":[{"type":"thinking","signature":"signed#"},{"type":"tool_use","id":"call#","name":"f","input":{}}]}`,
		"openai":    `{"choices":[{"message":{"reasoning_details":[{"format":"anthropic-claude-v1","signature":"signed#"}],` + chatCall + `}}]}`,
	} {
		c := newTalk(t, llm.Settings{Provider: provider, Model: "m"}, answer)
		signed := func(want string) {
			t.Helper()
			request, got := c.next(), ""
			for i := range len(c.sent) {
				if strings.Contains(request, fmt.Sprint("signed", i)) {
					got += fmt.Sprint(i)
				}
			}
			if got != want {
				t.Errorf("%s: request %d has the thinking %q, want %q", provider, len(c.sent), got, want)
			}
		}
		signed("")
		signed("1")
		signed("12")
		c.Turns[1].Results[0].Text = "shortened"
		signed("12")
		signed("124")
		c.Turns = c.Turns[1:]
		signed("")
		signed("6")
	}
}

func TestSecondRequestHasWhatEachServerNeeds(t *testing.T) {
	const plain = `{"choices":[{"message":{"content":"hi"}}]}`
	const reasoning, call = `{"type":"reasoning","id":"r","encrypted_content":"e"}`, `{"type":"function_call","call_id":"c","name":"f","arguments":"{}","status":"completed"}`
	for name, c := range map[string]struct {
		settings     llm.Settings
		answer       string
		want, absent string
	}{
		"vLLM":                        {llm.Settings{Model: "m"}, `{"choices":[{"message":{"reasoning":"hm",` + chatCall + `}}]}`, `"reasoning":"hm"`, "reasoning_"},
		"OpenRouter":                  {llm.Settings{Model: "m"}, `{"choices":[{"message":{"reasoning":null,"reasoning_details":[{"data":"d"}],` + chatCall + `}}]}`, `"reasoning_details":[{"data":"d"}]`, "null"},
		"Azure":                       {llm.Settings{Model: "m", BaseURL: "/openai/v1", MaxTokens: 9}, plain, `"max_completion_tokens":9`, `"max_tokens"`},
		"a gateway":                   {llm.Settings{Model: "reasoner", MaxTokens: 9}, plain, `"max_completion_tokens":9`, `"max_tokens"`},
		"Azure's Mistral":             {llm.Settings{Model: "mistral", BaseURL: "/openai/v1", MaxTokens: 9}, plain, `"max_tokens":9`, "max_completion"},
		"a limit of the operator's":   {llm.Settings{Model: "m", BaseURL: "/openai/v1", MaxTokens: 9, Request: map[string]any{"max_tokens": 7}}, plain, `"max_tokens":7`, "max_completion"},
		"DeepSeek":                    {llm.Settings{Model: "m"}, `{"choices":[{"message":{"content":"hi","reasoning_content":""}}]}`, `"reasoning_content":""`, "tool_calls"},
		"responses with no reasoning": {llm.Settings{Model: "no reasoner", Provider: "openai-responses"}, `{"output":[` + call + `]}`, call, "include"},
		"further fields":              {llm.Settings{Model: "m", Request: map[string]any{"reasoning_effort": "none"}}, plain, `"reasoning_effort":"none"`, "max_"},
		"responses": {llm.Settings{Model: "m", Provider: "openai-responses", BaseURL: "/v1", MaxTokens: 9}, `{"status":"completed","output":[` + reasoning + `,` + call + `]}`,
			`/v1/responses {"include":["reasoning.encrypted_content"],"input":[{"content":"hello","role":"user"},` + reasoning + `,` + call +
				`,{"call_id":"c","output":"done","type":"function_call_output"},{"content":"go on","role":"user"}],"instructions":"","max_output_tokens":9,"model":"m","store":false,` +
				`"tools":[{"description":"","name":"f","parameters":{},"strict":false,"type":"function"}]}`, "messages"},
		"a cut response": {llm.Settings{Model: "m", Provider: "openai-responses"}, `{"status":"incomplete","output":[` + reasoning + `,{"type":"function_call","status":"incomplete"}]}`,
			`"input":[{"content":"hello","role":"user"},{"content":"go on"`, "function_call"},
	} {
		conversation := newTalk(t, c.settings, c.answer)
		conversation.next()
		if got := conversation.next(); !strings.Contains(got, c.want) || strings.Contains(got, c.absent) {
			t.Errorf("%s was sent\n%s\nwant %s and no %s", name, got, c.want, c.absent)
		}
	}
	if err := (llm.Settings{Request: map[string]any{"stream": true}}).Check(); err == nil || !strings.Contains(err.Error(), "stream") {
		t.Errorf("request.stream gave %v", err)
	}
}
