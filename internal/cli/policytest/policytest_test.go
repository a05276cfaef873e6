package policytest_test

import (
	"context"
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/cli/policytest"
	"github.com/toolsidecar/toolsidecar/internal/document"
	st "github.com/toolsidecar/toolsidecar/internal/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestArgumentsReachTheGateDigitForDigit(t *testing.T) {
	for written, want := range map[string]string{
		`{a: 100.000000000000000001, b: [null, "1.10", .5, {c: true}]}`: `{"a":100.000000000000000001,"b":[null,"1.10",0.5,{"c":true}]}`,
		`"raw text"`: "raw text",
		`null`:       "{}",
	} {
		var test policytest.Test
		_, err := document.Decode("test.yaml", []byte("{tool: a, expect: allow, arguments: "+written+"}"), &test)
		st.Must(t, err)
		got := ""
		test.Run(t.Context(), func(_ context.Context, r tool.Request) *tool.Result {
			got = r.RawArguments
			return &tool.Result{Status: tool.OK}
		}, nil)
		st.Equal(t, written, got, want)
	}
}
