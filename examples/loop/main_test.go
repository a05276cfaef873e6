package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	toolsidecar "github.com/toolsidecar/toolsidecar/clients/go"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func start(t *testing.T, provider http.HandlerFunc) (openai.Client, *toolsidecar.Client) {
	server := httptest.NewServer(provider)
	t.Cleanup(server.Close)
	client, err := toolsidecar.Dial(t.Context(), toolsidecar.Options{StateDir: string(st.Start(t).Dir)})
	st.Must(t, err)
	t.Cleanup(func() { client.Close() })
	return openai.NewClient(option.WithBaseURL(server.URL), option.WithAPIKey("scripted"), option.WithMaxRetries(0)), client
}

func TestLoopRepairsACallAndGivesTheAnswer(t *testing.T) {
	model, client := start(t, func(w http.ResponseWriter, r *http.Request) {
		request, _ := io.ReadAll(r.Body)
		said := `"tool_calls": [{"id": "a", "type": "function", "function": {"name": "functions.ListDir", "arguments": "{,"}}]`
		if strings.Contains(string(request), `"tool_call_id":"a"`) {
			said = fmt.Sprintf(`"content": "%d"`, strings.Count(string(request), `"name":"list_dir"`))
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"choices": [{"finish_reason": "stop", "message": {"role": "assistant", %s}}]}`, said)
	})
	answer, err := converse(t.Context(), model, client.Session(toolsidecar.SessionOptions{Builtins: []string{"list_dir"}}))
	st.Must(t, err)
	st.Equal(t, "the name's mentions, in the tools and in the history", answer, "2")
}

func TestServerErrorOfAnSDKLeavesAWriteUnknown(t *testing.T) {
	for status, want := range map[int]tool.Status{503: tool.OutcomeUnknown, 400: tool.Failed} {
		model, client := start(t, func(w http.ResponseWriter, _ *http.Request) { http.Error(w, `{"error": {}}`, status) })
		st.Must(t, toolsidecar.Register(client, toolsidecar.Tool{Name: "remove"}, func(ctx context.Context, _ struct{}) (any, error) {
			return model.Files.Delete(ctx, "file")
		}))
		result, err := client.Session(toolsidecar.SessionOptions{}).Execute(t.Context(), toolsidecar.Call{Tool: "remove"})
		st.Must(t, err)
		st.Want(t, result, want, "may have taken effect")
	}
}
