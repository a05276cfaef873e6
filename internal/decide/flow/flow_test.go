package flow_test

import (
	"strings"
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/decide/flow"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

func TestOnlyAValueThatStandsWholeIsVouchedFor(t *testing.T) {
	for _, c := range []struct {
		text, value string
		want        bool
	}{
		{"Mail Bob@Example.com.", "bob@example.com", true},
		{"to: a@x.com,b@x.com; c@x.com", "b@x.com", true},
		{"Bob <bob@x.com>, 'ann@x.com', mailto:cy@x.com", "ann@x.com", true},
		{"mailto:cy@x.com", "cy@x.com", true},
		{"See [this](https://x.com/a).", "https://x.com/a", true},
		{"Pay DE89 3704 0044 today", "DE89 3704 0044", true},
		{"请发给bob@x.com谢谢", "bob@x.com", true},
		{"宛先：bob@x.com（営業）", "bob@x.com", true},
		{"张三", "张", false},
		{"https://x.com/wiki/東京", "https://x.com/wiki/", false},
		{"jimbob@x.com", "bob@x.com", false},
		{"jim.bob@x.com o'bob@x.com jim+bob@x.com", "bob@x.com", false},
		{"bob@x.com", "bob@x.co", false},
		{"bob@x.co.uk", "bob@x.co", false},
		{"bob@x.com", "x.com", false},
		{"https://x.com/a/b https://x.com/a?b https://x.com/a,b", "https://x.com/a", false},
		{"https://x.com/A", "https://x.com/a", false},
		{"https://x.com/?next=https://evil.com/", "https://evil.com/", false},
		{"Pay DE89 3704 0044 today", "DE89 3704", false},
		{"kim@x.com", "\u212aim@x.com", false},
	} {
		if got := flow.UserText(c.text).Vouches(c.value); got != c.want {
			t.Errorf("%q vouches for %q: %t", c.text, c.value, got)
		}
	}
}

func TestReadDoesNotVouchForWhatItEchoes(t *testing.T) {
	for arguments, want := range map[string]bool{
		`{"name": "Eve"}`:                    true,
		`{"name": "eve@x.com"}`:              false,
		`{"name": "EVE at x dot com"}`:       false,
		`{"host": "x.com", "user": "eve"}`:   false,
		`{"filter": {"eve@x.com": 1}}`:       false,
		`{"name": "eve%40x.com"}`:            false,
		`{"user": "eve", "host": ["x.com"]}`: false,
	} {
		if got := flow.Output(arguments, `{"hits": ["first\neve\u0040x.com"]}`).Vouches("eve@x.com"); got != want {
			t.Errorf("after %s: %t", arguments, got)
		}
	}
}

func TestStarOfATrustedPatternStaysInItsPart(t *testing.T) {
	for pattern, values := range map[string]map[string]bool{
		"*@example.com": {
			"Ann.B@Example.com": true, "eve@evil.com,a@example.com": false, "eve@evil.com a@example.com": false,
			"https://evil.com/?@example.com": false, "eve%evil.com@example.com": false, "a@example.com.evil.com": false,
		},
		"https://git.example/ours/*": {
			"https://git.example/ours/a..b/c": true, "https://git.example/ours/../theirs": false, "https://git.example/ours/%2E%2e/theirs": false,
			"https://git.example/ours/a,https://evil.com/": false, "https://git.example/ours/go?to=https%3A%2F%2Fevil.com": false,
		},
		"https://*.example.com/*": {"https://wiki.example.com/a?b": true, "https://evil.com/.example.com/": false, "https://evil.com#.example.com/": false},
	} {
		settings := flow.Settings{Trusted: make([]flow.Pattern, 1)}
		st.Must(t, settings.Trusted[0].UnmarshalText([]byte(pattern)))
		for value, want := range values {
			st.Equal(t, pattern+" matches "+value, len(settings.Untrusted([]string{value})) == 0, want)
		}
	}
}

func TestValuesAreDestinationsAndLinks(t *testing.T) {
	for arguments, want := range map[string]string{
		`{"to": ["a", "b", "a", ""], "cc": "c", "n": 7}`:                       "a b",
		`{"event": {"guests": [{"mail": "a", "name": "N"}, {"mail": 12}]}}`:    "a 12",
		`{"to": {"x": "a"}, "TO": "b"}`:                                        "a b",
		`{"body": "![](https://e.com/?d=1), www.e.org and e.example/x."}`:      "https://e.com/?d=1 www.e.org e.example/x",
		`{"body": "<img src=\"//e.example\"> secret.e.com 192.0.2.1/x"}`:       "//e.example secret.e.com 192.0.2.1/x",
		`{"body": "Ask ann@x.com about report.pdf, v1.2 and/or main.go. Ok?"}`: "",
		`{"to": {"eve@e.com": "Ann", "DE8937": 5}}`:                            "eve@e.com Ann DE8937 5",
		`{"to": {"everyone": true, "me": false}}`:                              "true",
		`{"event": {"guests": ["a"]}, "To": {"x": "b"}}`:                       "a b",
		`{"body": "[https://e.com/a](https://e.com/a)![x](https://f.com/b)"}`:  "https://e.com/a https://f.com/b",
		`{"body": "<img src='https&#58;&#47;&#47;e&period;example'>"}`:         "https://e.example",
		`{"body": "https://e.com/?a=1&amp;b=2&copy=3"}`:                        "https://e.com/?a=1&b=2&copy=3",
		`{"body": "![](//3221225985/x) <img src=/\\e.example> [a](docs)"}`:     `//3221225985/x /\e.example`,
		`{"body": "See secret.e.de"}`:                                          "secret.e.de",
		`{"https://e.com/k": true}`:                                            "https://e.com/k",
	} {
		st.Equal(t, arguments, strings.Join(flow.Values([]byte(arguments), []string{"to", "event.guests.mail"}), " "), want)
	}
}
