package policytest

import (
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/parse/document"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

func TestArgumentsReachTheGateDigitForDigit(t *testing.T) {
	for written, want := range map[string]string{
		`{a: 100.000000000000000001, b: [null, "1.10", .5, {c: true}]}`: `{"a":100.000000000000000001,"b":[null,"1.10",0.5,{"c":true}]}`,
		`"raw text"`: "raw text",
		`null`:       "{}",
	} {
		var test Test
		_, err := document.Decode("test.yaml", []byte("{tool: a, expect: allow, arguments: "+written+"}"), &test)
		st.Must(t, err)
		got, err := asText(test.Arguments)
		st.Must(t, err)
		st.Equal(t, written, got, want)
	}
}
