package output

import (
	"strings"
	"testing"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestEndlessQueryIsEnded(t *testing.T) {
	t.Parallel()
	_, err := make(filters, 1).run(t.Context(), filter{Query: "until(false; .)", Input: "{}", Patience: 50 * time.Millisecond})
	if err == nil || tool.AsError(err).Code != tool.CodeInvalidArguments || !strings.Contains(err.Error(), "takes more than 50ms") {
		t.Errorf("the query ended with %v", err)
	}
}
