package mcp

import (
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
)

func TestStructuredContentIsAddedWhereTheTextLacksIt(t *testing.T) {
	for _, c := range []struct {
		blocks     []string
		structured string
		added      bool
	}{
		{[]string{"Found 2 invoices."}, `{"invoices":[{"id":2},{"id":7}]}`, true},
		{[]string{"2 invoices"}, `{"total":2}`, true},
		{[]string{"Done."}, `{"invoices":[]}`, true},
		{[]string{`{"id":1}`}, `{"id":1,"paid":false}`, true},
		{[]string{`[{"id":1}]`}, `{"rows":[{"id":1},{"id":1}]}`, true},
		{[]string{"Done."}, `{}`, false},
		{[]string{"{\n \"b\": 1.0,\n \"a\": \"\\u00e9\"\n}"}, `{"a":"é","b":1}`, false},
		{[]string{"Found:\n```json\n{\"a\":1,\"b\":2}\n```"}, `{"a":1,"b":2}`, false},
		{[]string{"Found 1.", `{"a":1,"b":2}`}, `{"a":1,"b":2}`, false},
		{[]string{"5"}, `{"result":5}`, false},
		{[]string{"a\nb"}, `{"content":"a\nb"}`, false},
		{[]string{"The file says: a line that is long enough"}, `{"content":"a line that is long enough"}`, false},
		{[]string{`{"id":1}`, `{"id":2}`}, `{"result":[{"id":1},{"id":2}]}`, false},
		{[]string{"hello"}, `{"content":[{"type":"text","text":"hello"}]}`, false},
	} {
		r := callResult{Structured: []byte(c.structured)}
		for _, block := range c.blocks {
			r.Content = append(r.Content, content{Type: "text", Text: block})
		}
		want := strings.Join(c.blocks, "\n")
		if c.added {
			want += "\n" + c.structured
		}
		if out, err := r.output(); err != nil || out.Text != want || string(out.JSON) != c.structured {
			t.Errorf("%q with %s gave %q and %v", c.blocks, c.structured, out.Text, err)
		}
	}
}

func TestContentOfEachKindReachesTheText(t *testing.T) {
	for block, want := range map[string]string{
		`{"type":"resource","resource":{"uri":"f:a","mimeType":"text/csv","blob":"YSxi"}}`: "[resource f:a text/csv]\na,b",
		`{"type":"resource","resource":{"uri":"f:a","blob":"AAE="}}`:                       "[resource f:a, 2 bytes]",
		`{"type":"resource_link","uri":"f:a","name":"a","description":"in pence"}`:         "[resource_link f:a]\na\nin pence",
		`{"type":"json","json":{"a":1}}`:                                                   "[json]\n" + `{"type":"json","json":{"a":1}}`,
		`{"type":"image","data":"data:image/png;base64,iVBORw0KGgo"}`:                      "[image, whose data is not base64]",
		`{"type":"image","data":"iVBORw0KGgo="}`:                                           "[image image/png, 8 bytes]",
	} {
		var r callResult
		if err := json.Unmarshal([]byte(`{"content":[`+block+`]}`), &r); err != nil {
			t.Fatal(err)
		}
		if out, err := r.output(); err != nil || out.Text != want {
			t.Errorf("%s gave %q and %v", block, out.Text, err)
		}
	}
}
