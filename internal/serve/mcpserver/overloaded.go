package mcpserver

import (
	"encoding/json"
	"net/http"
)

// Overloaded answers a request that the sidecar has no memory for. The model gets a result, and the
// SDK, which would parse the request, never sees it.
func Overloaded(w http.ResponseWriter, r *http.Request) {
	var request struct {
		ID     json.RawMessage
		Method string
	}
	if json.NewDecoder(http.MaxBytesReader(w, r.Body, maxMessageBytes)).Decode(&request) != nil || request.Method != "tools/call" {
		w.Header().Set("Retry-After", "1")
		http.Error(w, "overloaded: the sidecar has no memory for a request of this size now", http.StatusServiceUnavailable)
		return
	}
	const words = "The sidecar is overloaded with large calls, and did not take this one. Try again shortly."
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(map[string]any{ // It fails only if the client has gone.
		"jsonrpc": "2.0", "id": request.ID,
		"result": map[string]any{"resultType": "complete", "isError": true, "content": []any{map[string]string{"type": "text", "text": words}}},
	})
}
