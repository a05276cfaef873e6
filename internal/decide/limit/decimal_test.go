package limit_test

import (
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/decide/limit"
)

func TestDecimalIsReadExactlyOrRefused(t *testing.T) {
	for written, want := range map[string]string{
		"500": "500", "99.95": "99.95", "1.5005E3": "1500.5", "1e+06": "1000000", "1e-05": "0.00001",
		"-1": "", "1,500": "", "1/3": "", "0x10": "", "1e999999": "",
	} {
		var d limit.Decimal
		got := ""
		if d.UnmarshalText([]byte(written)) == nil {
			got = limit.Format(d.Rat())
		}
		if got != want {
			t.Errorf("%s is read as %q, want %q", written, got, want)
		}
	}
}
