package remote

import "testing"

func TestPathHasOnlyNamesAndIndexes(t *testing.T) {
	const document = `{"a": [1.50, {"7": null}], "*": 1, "@this": 2, "x|y": 3, "é": "\u00e9", "s": "{\"k\":1}"}`
	for path, want := range map[string]string{
		"a.0": "1.50", "a.1": `{"7": null}`, "a.1.7": "null", "*": "1", "@this": "2", "x|y": "3", "é": `"\u00e9"`,
		"a.#": "", "a*": "", "a.@reverse": "", "[a]": "", "!true": "", "s.k": "", "a.0.0": "", "": "", "..0": "", "..#": "",
	} {
		if got := string(lookUp(document, path)); got != want {
			t.Errorf("%q gives %q, want %q", path, got, want)
		}
	}
}
