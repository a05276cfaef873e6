package message_test

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/parse/envelope"
	"github.com/toolsidecar/toolsidecar/internal/parse/message"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func read(response string, o message.Options) (*message.Message, error) {
	o.Schema = func(string) string { return "" }
	return message.Read(response, o)
}

func mustRead(t *testing.T, response string) *message.Message {
	t.Helper()
	m, err := read(response, message.Options{})
	if err != nil {
		t.Fatalf("%s: %v", response, err)
	}
	return m
}

func chat(id, reasons string, callIDs ...string) string {
	var calls []string
	for _, callID := range callIDs {
		calls = append(calls, fmt.Sprintf(`{"id": %q, "function": {"name": "pay", "arguments": "{}"}}`, callID))
	}
	return fmt.Sprintf(`{"id": %q, "choices": [{%s "message": {"role": "assistant", "tool_calls": [%s]}}]}`, id, reasons, strings.Join(calls, ","))
}

func TestOnlyAReasonThatMeansCompleteLetsEveryCallRun(t *testing.T) {
	const use, part = `{"type": "tool_use", "id": "a", "name": "pay", "input": {}}`, `{"functionCall": {"name": "pay"}}`
	claude := func(reason, after string) string {
		return `{"type": "message", "role": "assistant", "stop_reason": ` + reason + `, "content": [` + use + "," + use + after + `]}`
	}
	gemini := func(reason, last string) string {
		return `{"candidates": [{"finishReason": "` + reason + `", "content": {"parts": [` + part + "," + last + `]}}]}`
	}
	const said = `, {"type": "text", "text": "And"}`
	for response, want := range map[string]string{
		chat("", "", "a", "b"): "run run",
		chat("", `"finish_reason": "tool_calls", "stop_reason": "</call>",`, "a", "b"):             "run run",
		chat("", `"finish_reason": "length",`, "a", "b"):                                           "run cut",
		chat("", `"finish_reason": null,`, "a", "b"):                                               "run cut",
		chat("", `"finish_reason": "content_filter",`, "a", "b"):                                   "cut cut",
		chat("", `"finish_reason": "tool_calls", "native_finish_reason": "max_tokens",`, "a", "b"): "run cut",
		`{"role": "assistant", "stop_reason": null, "content": [` + use + `]}`:                     "cut",
		`{"role": "assistant", "content": [` + use + `]}`:                                          "run",
		`{"finish_reason": null, "message": {"role": "assistant", "tool_calls": [{}]}}`:            "cut",
		claude(`"tool_use"`, ""):                                                         "run run",
		claude(`"max_tokens"`, said):                                                     "run run",
		claude(`"schema_enforcement_failed"`, said):                                      "run cut",
		claude(`"server_timeout"`, ""):                                                   "run cut",
		claude(`"a_reason_of_next_year"`, ""):                                            "run cut",
		claude(`"refusal"`, ""):                                                          "cut cut",
		strings.Replace(gemini("1", part), `"1"`, "1", 1):                                "run run",
		strings.Replace(gemini("2", part), `"2"`, "2", 1):                                "run cut",
		gemini("STOP", part):                                                             "run run",
		gemini("CONTINUATION", part):                                                     "run cut",
		gemini("MALFORMED_RESPONSE", part):                                               "run cut",
		gemini("UNEXPECTED_TOOL_CALL", part):                                             "run cut",
		gemini("OTHER", part):                                                            "run cut",
		gemini("STOP", `{"functionCall": {"name": "pay", "willContinue": true}}`):        "run cut",
		`[{"type": "function_call", "status": "incomplete"}, {"type": "function_call"}]`: "cut run",
		`{"status": "in_progress", "output": [{"type": "function_call", "status": "completed"}]}`: "cut",
	} {
		var got []string
		for _, e := range mustRead(t, response).Calls("") {
			got = append(got, map[bool]string{true: "cut", false: "run"}[e.CutOff])
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: %v, want %s", response, got, want)
		}
	}
}

func TestMessageIsKnownAgainUnlessItsIDsAreCounters(t *testing.T) {
	const uuid = "0b9d3c1e-7a52-4f08-9c6d-2e8f41a7b3d5"
	for response, want := range map[string]string{
		chat("", "", uuid):                        "everywhere",
		chat("", "", "a1B2c3D4e"):                 "everywhere",
		chat("chatcmpl-Bq7xk2Lm", "", "call_0"):   "everywhere",
		chat("chatcmpl-17", "", "call_0"):         "in its session",
		chat("", "", "call_0", "functions.pay:1"): "nowhere",
		chat("", "", "tool_0_pay"):                "nowhere",
	} {
		name, got := mustRead(t, response).Identity(), "nowhere"
		if name.ID != "" {
			got = map[bool]string{true: "everywhere", false: "in its session"}[name.Unique]
		}
		if got != want {
			t.Errorf("%s is known %s, want %s", response, got, want)
		}
	}
	if mustRead(t, chat("", "", uuid)).Identity() != mustRead(t, chat("chatcmpl-Bq7xk2Lm", `"finish_reason": "length",`, uuid)).Identity() {
		t.Error("a message's name depends on more than its calls")
	}
}

func TestIDsThatAreMadeSuitMistral(t *testing.T) {
	calls := mustRead(t, chat("", "", "a", "a", "")).Calls("key")
	made := regexp.MustCompile(`^[A-Za-z0-9]{9}$`)
	if calls[0].ID != "a" || calls[1].ID == calls[2].ID || !made.MatchString(string(calls[1].ID)) || !made.MatchString(string(calls[2].ID)) {
		t.Errorf("got %v", calls)
	}
}

func TestWhatIsNoMessageIsRefusedWithItsCause(t *testing.T) {
	for response, want := range map[string]string{
		`{"role": "assistant"`:                "not JSON",
		`{"error": {"message": "no"}}`:        "expected a provider's whole response",
		`{"role": "user", "content": "Hi."}`:  "expected a provider's whole response",
		`["Hello"]`:                           "items are objects",
		`{"choices": [{}, {}]}`:               "2 alternatives",
		`[{"type": "text", "text": "Hello"}]`: "whole assistant message",
		`{"role": "model", "parts": []}`:      "has the shape of gemini",
		`{"role": "assistant", "content": "` + strings.Repeat("x", message.MaxOwnBytes) + `"}`: "the limit is 2 MiB",
	} {
		if _, err := read(response, message.Options{Format: message.OpenAI}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s: %v, want %q", response, err, want)
		}
	}
}

func TestDefinitionsKeepTheirOrderAndSuitTheProvider(t *testing.T) {
	tools := []*pb.Tool{{Name: "3d.view", InputSchemaJson: `{"properties": {"z": {"type": "array"}, "a": {"maximum": 9007199254740993}}}`}}
	const want = `[{"functionDeclarations":[{"name":"_3d_view","description":"3d.view","parametersJsonSchema":` +
		`{"properties":{"z":{"type":"array","items":{}},"a":{"maximum":9007199254740993}},"type":"object"}}]}]`
	if got := message.Define(message.Gemini, tools); got != want {
		t.Errorf("got %s", got)
	}
	if many := message.Warnings(message.OpenAI, 129); len(many) != 1 || !strings.Contains(many[0], "deferred") || message.Warnings(message.OpenAI, 128) != nil {
		t.Errorf("got %q", many)
	}
}

func FuzzHistory(f *testing.F) {
	var rows []struct{ Response json.RawMessage }
	table, _ := os.ReadFile("testdata/responses.json")
	if err := json.Unmarshal(table, &rows); err != nil {
		f.Fatal(err)
	}
	for _, row := range rows {
		f.Add(string(row.Response))
	}
	f.Add(`{"role": "assistant", "content": "call"}`)
	f.Add(`{"anyOf": [{"$ref": "#/a"}, true], "a": {"required": ["b"], "items": []}}`)
	f.Fuzz(func(t *testing.T, response string) {
		if defined := message.Define(message.Anthropic, []*pb.Tool{{InputSchemaJson: response}}); !json.Valid([]byte(defined)) {
			t.Fatalf("the definitions are %s", defined)
		}
		m, err := read(response, message.Options{})
		if err != nil {
			return
		}
		m.AdoptTextCalls(func(text string) ([]envelope.Entry, string) {
			if before, _, found := strings.Cut(text, "call"); found {
				return []envelope.Entry{{Name: "pay"}}, before
			}
			return nil, text
		})
		var outcomes []message.Outcome
		for i, e := range m.Calls("") {
			e.Position = fmt.Sprint(i)
			outcomes = append(outcomes, message.Outcome{Entry: e, Result: &tool.Result{Status: tool.OK}})
		}
		if history := m.History(outcomes, 1<<20); !json.Valid([]byte(history)) || strings.Count(history, "no text output") < len(outcomes) {
			t.Fatalf("the history is %s", history)
		}
	})
}
