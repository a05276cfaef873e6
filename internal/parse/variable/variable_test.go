package variable_test

import (
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/parse/variable"
)

func TestEveryFormIsFilledIn(t *testing.T) {
	t.Setenv("SET", "value")
	t.Setenv("EMPTY", "")
	t.Setenv("NESTED", "${SET}")
	for text, want := range map[string]string{
		"a${SET}b${env:SET}":         "avaluebvalue",
		"${EMPTY}":                   "",
		"${EMPTY:-x}${NOT_THERE:-y}": "xy",
		"${SET:-x}":                  "value",
		"$SET ${} ${SET":             "$SET ${} ${SET",
		"${NESTED}":                  "${SET}",
		"${NOT_THERE}${SET}":         "${NOT_THERE} is not set in the sidecar's environment",
	} {
		got, err := variable.Expand(text, variable.FromEnvironment)
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%s gave %q, want %q", text, got, want)
		}
	}
}
