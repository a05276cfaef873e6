package llm_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/build/llm"
)

// complete asks a scripted server on loopback. path is added to its URL.
func complete(t *testing.T, provider, path string, server http.HandlerFunc) (*llm.Reply, error) {
	t.Helper()
	web := httptest.NewServer(server)
	defer web.Close()
	client, err := llm.New(llm.Settings{Provider: provider, BaseURL: web.URL + path, Model: "scripted"})
	if err != nil {
		t.Fatal(err)
	}
	return client.Complete(t.Context(), llm.Request{Prompt: "hello"})
}

func TestRepliesAreRead(t *testing.T) {
	choice := func(reason, message string) string {
		return fmt.Sprintf(`{"choices":[{"finish_reason":%q,"message":%s}]}`, reason, message)
	}
	const use = `{"type":"tool_use","id":"a","name":"f","input":{"n":1}}`
	for _, c := range []struct{ name, provider, body, want string }{
		{"text", "openai", choice("stop", `{"content":"hi"}`), "hi []"},
		{"thinking", "openai", choice("stop", `{"content":"<think>hm</think> hi"}`), "hi []"},
		{"parts", "openai", choice("stop", `{"content":[{"text":"h"},{"text":"i"}]}`), "hi []"},
		{"arguments as text", "openai", choice("tool_calls", `{"tool_calls":[{"id":"a","function":{"name":"f","arguments":"{"}}]}`), " [{a f {}]"},
		{"arguments as an object", "openai", choice("tool_calls", `{"tool_calls":[{"id":"a","function":{"name":"f","arguments":{"n":1}}}]}`), ` [{a f {"n":1}}]`},
		{"a cut call", "openai", choice("length", `{"tool_calls":[{"id":"a","function":{"name":"f","arguments":"{"}}]}`), " [] cut [{a f {}]"},
		{"a refusal", "openai", choice("stop", `{"refusal":"no"}`), "the model refused: no"},
		{"text and a call", "anthropic", `{"content":[{"type":"thinking"},{"type":"text","text":"hi"},` + use + `]}`, `hi [{a f {"n":1}}]`},
		{"a cut call", "anthropic", `{"stop_reason":"max_tokens","content":[` + use + `]}`, ` [] cut [{a f {"n":1}}]`},
		{"a cut call", "openai-responses", `{"status":"incomplete","output":[{"type":"function_call","call_id":"a","name":"f","arguments":"{}"}]}`, " [] cut [{a f {}}]"},
		{"an unknown reason", "anthropic", `{"stop_reason":"server_timeout","content":[` + use + `]}`, ` [] cut [{a f {"n":1}}]`},
		{"a refusal", "anthropic", `{"stop_reason":"refusal"}`, "the model refused: it gave no reason"},
	} {
		reply, err := complete(t, c.provider, "", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, c.body) })
		var got string
		if failure, failed := errors.AsType[*tool.Error](err); failed {
			got = failure.Message
		} else {
			got = fmt.Sprintf("%s %v", reply.Text, reply.Calls)
		}
		if reply != nil && reply.Cut {
			got += fmt.Sprint(" cut ", reply.Unfinished)
		}
		if got != c.want {
			t.Errorf("%s from %s: got %q, want %q", c.name, c.provider, got, c.want)
		}
	}
}

func TestOnlyFailuresThatMayPassAreRetried(t *testing.T) {
	for _, c := range []struct {
		status           int
		body, retryAfter string
		category         tool.Category
		requests         int64
	}{
		{400, "", "0", tool.ExecutionError, 1},
		{401, "", "0", tool.Authentication, 1},
		{429, "", "0", tool.RateLimit, 5},
		{429, "", "3600", tool.RateLimit, 1},
		{429, "insufficient_quota", "0", tool.RateLimit, 1},
		{503, "", "0", tool.Unavailable, 5},
		{200, `{"error":{"message":"upstream"}}`, "0", tool.Unavailable, 5},
		{200, "<html>", "0", tool.Unavailable, 1},
	} {
		var requests atomic.Int64
		_, err := complete(t, "openai", "", func(w http.ResponseWriter, _ *http.Request) {
			requests.Add(1)
			w.Header().Set("Retry-After", c.retryAfter)
			w.WriteHeader(c.status)
			_, _ = io.WriteString(w, c.body)
		})
		failure, failed := errors.AsType[*tool.Error](err)
		if !failed || failure.Category != c.category || requests.Load() != c.requests {
			t.Errorf("%+v gave %v after %d requests", c, err, requests.Load())
		}
	}
}

func TestBaseURLMayHoldPartOfThePath(t *testing.T) {
	for _, c := range []struct{ provider, base, want string }{
		{"openai", "/v1/", "/v1/chat/completions"},
		{"openai", "/v1/chat/completions", "/v1/chat/completions"},
		{"anthropic", "", "/v1/messages"},
		{"anthropic", "/v1", "/v1/messages"},
	} {
		_, err := complete(t, c.provider, c.base, func(w http.ResponseWriter, r *http.Request) { http.Error(w, r.URL.Path, http.StatusBadRequest) })
		if err == nil || !strings.HasSuffix(err.Error(), ": "+c.want) {
			t.Errorf("%+v gave %v", c, err)
		}
	}
}

func TestUsualKeyGoesOnlyToItsProvider(t *testing.T) {
	for _, c := range []struct {
		settings llm.Settings
		want     string
	}{
		{llm.Settings{Model: "m"}, "OPENAI_API_KEY"},
		{llm.Settings{Model: "m", Provider: "anthropic", BaseURL: "https://api.anthropic.com/v1/"}, "ANTHROPIC_API_KEY"},
		{llm.Settings{Model: "m", BaseURL: "https://models.example.com"}, ""},
		{llm.Settings{Model: "m", BaseURL: "https://models.example.com", APIKeyEnv: "OWN"}, "OWN"},
	} {
		if got := c.settings.KeyEnv(); got != c.want {
			t.Errorf("%+v uses %q, want %q", c.settings, got, c.want)
		}
	}
}
