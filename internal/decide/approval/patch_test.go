package approval

import "testing"

func TestMerge(t *testing.T) {
	for _, c := range [][3]string{
		{`{"z":1,"a":2}`, `{"z":3}`, `{"z":3,"a":2}`},
		{`{"n":9007199254740993,"a":1}`, `{"a":null,"m":1.10}`, `{"n":9007199254740993,"m":1.10}`},
		{`{"a":{"b":1,"c":null}}`, `{"a":{"b":null,"d":{"e":null}}}`, `{"a":{"c":null,"d":{}}}`},
		{`{"a":[1,2],"b":"x"}`, `{"a":[null],"b":{"c":"<"},"gone":null}`, `{"a":[null],"b":{"c":"<"}}`},
		{`{"a":1}`, ` {} `, `{"a":1}`},
	} {
		if got := string(Merge([]byte(c[0]), []byte(c[1]))); got != c[2] {
			t.Errorf("%s with %s gives %s, want %s", c[0], c[1], got, c[2])
		}
	}
}

func TestDiff(t *testing.T) {
	const from = `{"n":9007199254740993,"o":{"a":1,"b":"[REDACTED]"},"z":null}`
	for to, want := range map[string]string{
		`{"z":null, "o":{"b":"[REDACTED]","a":1}, "n":9007199254740993}`: `{}`,
		`{"n":9007199254740992,"o":{"a":2,"b":"[REDACTED]"}}`:            `{"n":9007199254740992,"o":{"a":2},"z":null}`,
		`{"n":null}`: "",
		`[]`:         "",
	} {
		if got, err := Diff([]byte(from), []byte(to)); string(got) != want || (err != nil) != (want == "") {
			t.Errorf("to %s: %s and %v, want %s", to, got, err, want)
		}
	}
}
