package textcall_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
	"github.com/toolsidecar/toolsidecar/internal/parse/textcall"
)

type tools struct{}

var schema = arguments.NewSchema([]byte(`{"properties": {"city": {"type": "string"}, "days": {"type": "integer"}}}`))

func (tools) Has(name string) bool                      { return name == "weather" }
func (tools) Value(_, key, text string) json.RawMessage { return schema.Untyped(key, text) }

func found(text string) (string, string) {
	calls, rest := textcall.Parse(text, tools{})
	var all []string
	for _, c := range calls {
		if object, ok := arguments.Object(c.Arguments); ok && !c.CutOff {
			all = append(all, c.Name+arguments.Canonical(string(object)))
		}
	}
	return strings.Join(all, " "), rest
}

const (
	object = `{"city": "007", "days": 2}`
	want   = `weather{"city":"007","days":2}`
	hermes = "<tool_call>\n{\"name\": \"weather\", \"arguments\": " + object + "}\n</tool_call>"
)

var tagged = map[string]string{
	"Hermes":        hermes,
	"Qwen":          "<tool_call>\n<function=weather>\n<parameter=city>\n007\n</parameter>\n<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>",
	"GLM":           "<tool_call>weather\n<arg_key>city</arg_key>\n<arg_value>007</arg_value>\n<arg_key>days</arg_key>\n<arg_value>2</arg_value>\n</tool_call>",
	"Mistral":       "[TOOL_CALLS]weather[ARGS]" + object,
	"Mistral id":    "[TOOL_CALLS]weather[CALL_ID]a1b2c3d4e[ARGS]" + object,
	"Mistral list":  `[TOOL_CALLS] [{"name": "weather", "arguments": ` + object + `, "id": "a1b2c3d4e"}]`,
	"DeepSeek V3":   "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>weather\n```json\n" + object + "\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
	"DeepSeek V3.1": "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>weather<｜tool▁sep｜>" + object + "<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
	"DSML": "<｜DSML｜function_calls>\n<｜DSML｜invoke name=\"weather\">\n<｜DSML｜parameter name=\"city\" string=\"true\">007</｜DSML｜parameter>\n" +
		"<｜DSML｜parameter name=\"days\" string=\"false\">2</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜function_calls>",
	"DeepSeek V4.1": "<｜DSML｜ calls>\n<｜DSML｜ invoke name=\"weather\">\n<｜DSML｜ parameter name=\"city\" string=\"true\">007</｜DSML｜ parameter>\n" +
		"<｜DSML｜ parameter name=\"days\" string=\"false\">2</｜DSML｜ parameter>\n</｜DSML｜ invoke>\n</｜DSML｜ calls>",
	"Harmony":        "<|channel|>commentary to=functions.weather <|constrain|>json<|message|>" + object + "<|call|>",
	"Harmony role":   "<|start|>assistant to=functions.weather<|channel|>commentary json<|message|>" + object + "<|call|>",
	"Llama tag":      "<function=weather>" + object + "</function>",
	"Python in tags": `<tool_call>weather(city="007", days=2)</tool_call>`,
	"Gemma":          `<|tool_call>call:weather{city:<|"|>007<|"|>,days:2}<tool_call|>`,
}

var untagged = map[string]string{
	"Llama":          `<|python_tag|>{"name": "weather", "parameters": ` + object + `}<|eom_id|>`,
	"JSON list":      `[{"type": "function", "function": {"name": "weather", "arguments": ` + object + `}}]`,
	"Llama built-in": `<|python_tag|>weather.call(city="007", days=2)<|eom_id|>`,
	"Python":         `[weather(city='007', days=2)]`,
	"Harmony bare":   " to=functions.weather<|channel|>commentary json<|message|>" + object,
}

func TestEachFormatIsRead(t *testing.T) {
	for name, call := range tagged {
		for text, expected := range map[string][2]string{
			call:                             {want, ""},
			"I would like to look:\n" + call: {want, "I would like to look:"},
			"Sure 😀" + call:                  {want, "Sure 😀"},
			"I will look." + call:            {want, "I will look."},
			"Both:\n" + call + "\n" + call:   {want + " " + want, "Both:"},
			"<think>Hm.</think>" + call:      {want, "<think>Hm.</think>"},
		} {
			if calls, rest := found(text); calls != expected[0] || rest != expected[1] {
				t.Errorf("%s: %q gave %s and %q", name, text, calls, rest)
			}
		}
	}
	for name, call := range untagged {
		if calls, rest := found(call); calls != want || rest != "" {
			t.Errorf("%s gave %s and %q", name, calls, rest)
		}
	}
}

func TestQuotedCallIsNoCall(t *testing.T) {
	for _, frame := range []string{
		"````\n%s\n````", "~~~xml\n%s", "Write ``%s`` here.", "Write %s to ask.", `It said "%s"`, "> %s", "Text.\n\n    %s",
		"For example:\n%s", "The call is:\n%s\nShall I?", "<think>\n%s\n</think>No.", "%s\n</think>No.", "<think>\n%s",
		"<|channel|>analysis<|message|>\n%s\n<|end|>", "<|START_THINKING|>\n%s\n<|END_THINKING|>",
	} {
		for _, formats := range []map[string]string{tagged, untagged} {
			for name, call := range formats {
				text := fmt.Sprintf(frame, call)
				if calls, rest := found(text); calls != "" || rest != text {
					t.Errorf("%s: %q gave %s and %q", name, text, calls, rest)
				}
			}
		}
	}
	for _, text := range []string{`print(x=1)`, `{"name": "Ada", "parameters": {}}`, `{"name": "weather"}`, `{"name": "weather", "description": "", "parameters": {}}`, `weather(days=n)`} {
		if calls, _ := found(text); calls != "" {
			t.Errorf("%q gave %s", text, calls)
		}
	}
}

func TestParameterThatIsNotClosedSwallowsNoOther(t *testing.T) {
	for format, closing := range map[string]string{"Qwen": "</parameter>", "GLM": "</arg_value>", "DSML": "</｜DSML｜parameter>"} {
		text := strings.Replace(tagged[format], closing, "", 1)
		calls, _ := textcall.Parse(text, tools{})
		if len(calls) != 1 {
			t.Fatalf("%s gave %v, want one call", format, calls)
		}
		if read, _, err := schema.Read(calls[0].Arguments, true); err == nil {
			t.Errorf("%s would run with %s", format, read)
		}
	}
	const mention = "Write <parameter=days> here."
	if calls, _ := found(strings.Replace(tagged["Qwen"], "007", mention, 1)); !strings.Contains(calls, "here.") {
		t.Errorf("a value that mentions a tag gave %q", calls)
	}
}

func TestSloppyCallWithOneReadingIsRead(t *testing.T) {
	const one = `{"name": "weather", "arguments": ` + object + `}`
	open := strings.Replace(tagged["Qwen"], "2\n</parameter>", "2", 1)
	for text, expected := range map[string]string{
		open:                         want,
		open + "\n" + tagged["Qwen"]: want + " " + want,
		"I will read `notes.txt`" + tagged["GLM"]:                                    want,
		"<tool_call>[" + one + ", " + one + "]</tool_call>":                          want + " " + want,
		"<tool_call>\n" + one + ",\n" + one + "\n</tool_call>":                       want + " " + want,
		`<tool_call>[weather(city="007", days=2), weather(days=2)]</tool_call>`:      want + ` weather{"days":2}`,
		"<function=weather><parameter=city>a\n</function>\nb</parameter></function>": `weather{"city":"a\n</function>\nb"}`,
	} {
		if calls, _ := found(text); strings.NewReplacer(`\u003c`, "<", `\u003e`, ">").Replace(calls) != expected {
			t.Errorf("%q gave %s, want %s", text, calls, expected)
		}
	}
}

func TestCutOffTextNeverGivesAnotherCall(t *testing.T) {
	for _, formats := range []map[string]string{tagged, untagged} {
		for _, call := range formats {
			for end := range call {
				if calls, _ := found(call[:end]); calls != "" && calls != want {
					t.Errorf("%q gave %s", call[:end], calls)
				}
			}
		}
	}
	calls, _ := textcall.Parse(hermes+"\n"+hermes[:50], tools{})
	if len(calls) != 2 || calls[0].CutOff || !calls[1].CutOff || calls[1].Name != "weather" {
		t.Errorf("got %v, want a whole call and one that is cut off", calls)
	}
}

func TestValueKeepsItsMarkup(t *testing.T) {
	const value = "  a </parameter> b\n```\n</think>\n"
	calls, _ := textcall.Parse("<function=weather>\n<parameter=city>\n"+value+"\n</parameter>\n</function>", tools{})
	var got struct{ City string }
	if len(calls) != 1 || json.Unmarshal([]byte(calls[0].Arguments), &got) != nil || got.City != value {
		t.Errorf("got %v", calls)
	}
}

// In quadratic time these would outlast the test's timeout.
func TestRepeatedOpeningsTakeLinearTime(t *testing.T) {
	for _, piece := range []string{"<tool_call>", "<tool_call>{", "<function=a><parameter=b>", "</parameter>", "` ", "[", "</s> ", " ", "<think>", "<|channel|>", "[TOOL_CALLS]a "} {
		if calls, _ := found("<" + strings.Repeat(piece, 1<<19/len(piece))); calls != "" {
			t.Errorf("%q gave %.80s", piece, calls)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, formats := range []map[string]string{tagged, untagged} {
		for _, call := range formats {
			f.Add(call)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		calls, rest := textcall.Parse(text, tools{})
		if len(rest) > len(text) || calls == nil && rest != text {
			t.Fatalf("the text became %q", rest)
		}
		for _, c := range calls {
			if _, whole := arguments.Object(c.Arguments); whole && c.CutOff {
				t.Fatalf("a call that is cut off has the whole arguments %s", c.Arguments)
			}
		}
	})
}
