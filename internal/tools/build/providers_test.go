package build_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func answer(status int, body string, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for pair := range slices.Chunk(header, 2) {
			w.Header().Set(pair[0], pair[1])
		}
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

func message(stop, blocks string) http.HandlerFunc {
	return answer(200, `{"content": [`+blocks+`], "stop_reason": "`+stop+`", "usage": {"input_tokens": 5, "cache_read_input_tokens": 2, "output_tokens": 1}}`)
}

// history gives the messages of a request after its prompt, as JSON.
func (m *model) history(n, skip int) string {
	var request struct{ Messages []any }
	_ = json.Unmarshal([]byte(m.asked()[n]), &request)
	return encode(request.Messages[skip:])
}

func TestAnthropicGetsItsThinkingBackAndNoEmptyOrCutMessage(t *testing.T) {
	t.Setenv("MODEL_KEY", "the-model-key")
	const thinking = `{"signature":"s","thinking":"Hm.","type":"thinking"},{"data":"d","type":"redacted_thinking"}`
	write := `{"id":"a","input":` + encode(object{"path": "main.sh", "content": bashScript["main.sh"]}) + `,"name":"write_file","type":"tool_use"}`
	m := script(t,
		func(w http.ResponseWriter, r *http.Request) {
			st.Equal(t, "the request", r.URL.Path+r.Header.Get("X-Api-Key")+r.Header.Get("Anthropic-Version"), "/v1/messagesthe-model-key2023-06-01")
			answer(529, `{"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}`, "Retry-After", "0")(w, r)
		},
		message("max_tokens", thinking),
		message("end_turn", ""),
		message("max_tokens", thinking+`,{"type": "text", "text": "\n"},`+write+`,{"type": "tool_use", "id": "b", "name": "write_file", "input": {"path": "main.sh", "content": "if"}}`),
		message("end_turn", ""),
		message("refusal", ""))
	s := start(t, m, "provider: anthropic, api_key_env: MODEL_KEY", "")
	b := finish(t, s, needBash(t), tool.OK)
	holds(t, b.transcript(), "529: Overloaded; trying again")
	holds(t, m.asked()[3], `"input_schema"`, `"max_tokens":16384`, "cut off at the token limit", "not called a tool")
	st.Equal(t, "messages after two replies that said nothing", m.history(3, 1), "[]")
	holds(t, m.history(4, 1), `[{"content":[`+thinking+","+write+`],"role":"assistant"}`,
		`"is_error":false,"tool_use_id":"a","type":"tool_result"},{"text":"Your reply was cut off`)
	st.Equal(t, "tokens", fmt.Sprint(b.GetTokenUsage().GetInputTokens(), b.GetTokenUsage().GetOutputTokens()), "28 4")
	finish(t, s, needBash(t), tool.Failed, "model_refused")
}

func TestOpenAIServersQuirksDoNoHarm(t *testing.T) {
	t.Setenv("OPENAI_API_KEY", "not-for-this-server")
	m := script(t,
		func(w http.ResponseWriter, r *http.Request) {
			st.Equal(t, "the request", r.URL.Path+r.Header.Get("Authorization"), "/v1/chat/completions")
			answer(429, `{"error": {"message": "Slow down"}}`, "Retry-After-Ms", "7")(w, r)
		},
		answer(200, `{"choices": []}`, "Retry-After", "0"),
		completion(object{"content": "<think>Private.</think>Writing.", "reasoning_content": "Because.", "tool_calls": []object{
			{"function": object{"name": "write_file", "arguments": object{"path": "main.sh", "content": bashScript["main.sh"]}}},
			call("list_dir", "{path: '.'}"),
			call("write_file", `{"path": "main.sh", "content": "if`),
		}}, "length"),
		completion(object{"content": []object{{"type": "text", "text": "Done."}}}, "stop"))
	b := finish(t, start(t, m, "max_tokens: 99", ""), needBash(t), tool.OK)
	holds(t, b.transcript(), "429: Slow down; trying again in 7ms", "The model wrote: Done.")
	holds(t, m.asked()[3], `"max_tokens":99`, `"content":"Writing.","reasoning_content":"Because."`, "malformed_arguments", "cut off at the token limit")
	st.Equal(t, "results", strings.Count(m.history(3, 2), `"role":"tool"`), 2)
}

func TestFailureOfTheModelsServerNamesItsCause(t *testing.T) {
	t.Setenv("MODEL_KEY", "the-model-key")
	for words, replies := range map[string][]http.HandlerFunc{
		"Wrong key [REDACTED] (check builder.api_key_env)": {answer(401, `{"error": {"message": "Wrong key the-model-key"}}`)},
		"check builder.model":                              {answer(404, "no such model")},
		"check builder.provider":                           {answer(200, "<html>")},
		"answered 307":                                     {answer(307, "", "Location", "/elsewhere")},
		"No credit":                                        {answer(429, `{"error": {"message": "No credit", "code": "insufficient_quota"}}`)},
		"model_rate_limited":                               slices.Repeat([]http.HandlerFunc{answer(429, "", "Retry-After", "0")}, 5),
		"answered 429: tomorrow":                           {answer(429, "tomorrow", "Retry-After", "86400")},
		"answered 500":                                     {answer(500, "", "X-Should-Retry", "false")},
		"the model refused: No.":                           {completion(object{"refusal": "No."}, "stop")},
	} {
		m := script(t, replies...)
		finish(t, start(t, m, "api_key_env: MODEL_KEY", ""), needBash(t), tool.Failed, words)
		st.Equal(t, "requests for "+words, len(m.asked()), len(replies))
	}
}

func TestCallsInTextRunAndGoBackAsProperOnes(t *testing.T) {
	t.Parallel()
	said := "<function=write_file><parameter=path>main.sh</parameter><parameter=content>\n" + bashScript["main.sh"] + "\n</parameter></function>"
	m := script(t, say(said), done)
	finish(t, start(t, m, "text_calls: true", ""), needBash(t), tool.OK)
	holds(t, m.history(1, 2), `"tool_calls"`, `"role":"tool"`)

	m = script(t, message("end_turn", encode(object{"type": "text", "text": said})), message("end_turn", ""))
	finish(t, start(t, m, "provider: anthropic, text_calls: true", ""), needBash(t), tool.OK)
	holds(t, m.history(1, 1), `"type":"tool_use"`, `"type":"tool_result"`)

	finish(t, start(t, script(t, say(said), say(said)), "text_calls: false", ""), needBash(t), tool.Failed, "stuck in planning mode")
}

func TestCutOffCallIsRefusedAndRecorded(t *testing.T) {
	t.Parallel()
	for _, cutOff := range []http.HandlerFunc{
		completion(object{"tool_calls": []object{call("write_file", `{"path": "half", "content": "if"}`)}}, "length"),
		completion(object{"content": "<function=write_file><parameter=path>half</parameter><parameter=content>if"}, "length"),
	} {
		m := script(t, cutOff, writes(bashScript), done)
		s := start(t, m, "text_calls: true", "")
		b := finish(t, s, needBash(t), tool.OK)
		holds(t, m.told(1), "cut off at the token limit")
		st.Equal(t, "the file was written", exists(b.folder(s)+"/half"), false)
		list, err := s.Operator.ListCalls(t.Context(), &pb.ListCallsRequest{})
		st.Must(t, err)
		var refused []string
		for _, c := range list.GetCalls() {
			if r := c.GetResult(); r.GetStatus() == tool.Refused {
				refused = append(refused, r.GetError().GetCode())
			}
		}
		st.Equal(t, "the refused calls", fmt.Sprint(refused), "[arguments_truncated]")
	}
}
