package document_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/parse/document"
)

type settings struct {
	Name  string              `yaml:"name"`
	Count int                 `yaml:"count"`
	Wait  time.Duration       `yaml:"wait"`
	List  []string            `yaml:"list" empty:"refused"`
	Under map[string]settings `yaml:"under"`
}

// readings gives, for a file, its settings as they print, or a part of its error.
var readings = map[string]string{
	"":                              "{ 0 0s [] map[]}",
	"name: 007\ncount: 2":           "{007 2 0s [] map[]}",
	"{\"name\": \"a\", /* b */ }":   "{a 0 0s [] map[]}",
	"\uFEFFname: a\r\ncount: 1\r\n": "{a 1 0s [] map[]}",
	"\xff\xfen\x00a\x00m\x00e\x00:\x00 \x00\xe9\x00":           "{é 0 0s [] map[]}",
	"under: {a: &a {count: 1, name: x}, b: {<<: *a, name: y}}": "b:{y 1",
	"wait: 30d":                         " 720h0m0s ",
	"wait: 1.5d6h":                      " 42h0m0s ",
	"wait: 1d-1h":                       "with a unit",
	"wait: -1s":                         "with a unit",
	"wait: d":                           "with a unit",
	"wait: 999999d":                     "with a unit",
	"wait: 30":                          "f:1:7: wait: want a duration",
	"count: 1.5":                        "a whole number",
	"cuont: 1":                          `the nearest valid key is "count"`,
	"list:":                             "the value is empty",
	"list: [a, null]":                   "item 2",
	"list: a":                           "want a list",
	"name: a\nname: b":                  "stands on line 1 too",
	"name: a\n---\nname: b":             "a second YAML document",
	"name: caf\xe9":                     "line 1 is neither",
	"n\x00a\x00":                        "byte order mark",
	"[table]\nname = 1":                 "TOML",
	"under: &a {a: {under: *a}}":        "nested",
	"&a {<<: [*a, *a, *a, *a, *a, *a]}": "more than 1000000 values",
}

func TestFileIsReadOrItsMistakeNamed(t *testing.T) {
	for file, want := range readings {
		var s settings
		_, err := document.Decode("f", []byte(file), &s)
		got := fmt.Sprint(s)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q gave %.300s, want %s", file, got, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for file := range readings {
		f.Add([]byte(file))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, err := document.Decode("f", data, new(settings)); err != nil && !strings.HasPrefix(err.Error(), "f:") {
			t.Errorf("the error does not name the file: %v", err)
		}
	})
}
