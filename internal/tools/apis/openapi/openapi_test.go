package openapi_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
	"github.com/toolsidecar/toolsidecar/internal/tools/apis/openapi"
)

var base = &url.URL{Scheme: "https", Host: "api.example.com", Path: "/v1/"}

// must and equal stand in for those of sidecartest, which would make the fuzzer follow the whole daemon.
func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

func shop(t testing.TB) string {
	data, err := os.ReadFile("testdata/shop.yaml")
	must(t, err)
	return string(data)
}

const swagger = `{"swagger": "2.0", "info": {"title": "Pets", "version": "1"}, "basePath": "/v2", "paths": {"/pets/{id}": {
	"parameters": [{"name": "id", "in": "path", "required": true, "type": "integer"}],
	"get": {"operationId": "find", "parameters": [
		{"name": "csv", "in": "query", "type": "array", "items": {"type": "string"}},
		{"name": "multi", "in": "query", "type": "array", "collectionFormat": "multi", "items": {"type": "string"}},
		{"name": "ssv", "in": "query", "type": "array", "collectionFormat": "ssv", "items": {"type": "string"}}]},
	"put": {"operationId": "save", "parameters": [{"name": "pet", "in": "body", "required": true, "schema": {"$ref": "#/definitions/Pet"}}]},
	"patch": {"operationId": "rename", "parameters": [{"name": "name", "in": "formData", "type": "string", "required": true}]},
	"post": {"operationId": "photo", "parameters": [{"name": "photo", "in": "formData", "type": "file"}]}}},
	"definitions": {"Pet": {"properties": {"name": {"type": "string", "x-nullable": true}}}}}`

// only wraps one operation of OpenAPI 3.1 in a document.
func only(path, operation string) string {
	return `{"openapi": "3.1.0", "paths": {"` + path + `": {"post": {"operationId": "only", ` + operation + `}}}}`
}

func withBody(schema string) string {
	return only("/a", `"requestBody": {"required": true, "content": {"application/json": {"schema": `+schema+`}}}`)
}

func operation(document, id string, o openapi.Options) (*openapi.Operation, error) {
	doc, err := openapi.Parse([]byte(document))
	if err != nil {
		return nil, err
	}
	entries, _ := doc.Entries()
	for _, e := range entries {
		if cmp.Or(e.ID, e.Method) == id {
			return doc.Operation(e, o)
		}
	}
	return nil, fmt.Errorf("there is no operation %s", id)
}

var boundary = regexp.MustCompile(`(--|; boundary=)[0-9a-f]{40}(--)?|Content-Disposition: form-data;`)

// sent gives the request in a line, or why there is none.
func sent(document, id, raw string, o openapi.Options) string {
	op, err := operation(document, id, o)
	if err != nil {
		return err.Error()
	}
	checked, _, invalid := arguments.NewSchema(op.Schema).Read(raw, false)
	if invalid != nil {
		return "invalid: " + invalid.Message
	}
	r, err := op.Request(base, checked, "KEY")
	if err != nil {
		return err.Error()
	}
	line := fmt.Sprintln(r.Method, strings.TrimPrefix(r.URL.String(), "https://api.example.com/v1"), r.Header, string(r.Body))
	return strings.Join(strings.Fields(strings.Replace(boundary.ReplaceAllString(line, ""), "map[]", "", 1)), " ")
}

func TestArgumentsBecomeTheRequestThatTheDocumentDescribes(t *testing.T) {
	shop := shop(t)
	const asJSON, asForm = "map[Content-Type:[application/json]] ", "map[Content-Type:[application/x-www-form-urlencoded]] "
	for _, c := range [][4]string{
		{shop, "orders/get", `{"id":"a/../b?x#:é %2e"}`, "GET /orders/a%2F..%2Fb%3Fx%23%3A%C3%A9%20%252e"},
		{shop, "orders/get", `{"id":"1","tags":["a&b","c"],"ids":[9007199254740993,2],"piped":["a","b"]}`, "GET /orders/1?tags=a%26b&tags=c&ids=9007199254740993,2&piped=a%7Cb"},
		{shop, "orders/get", `{"id":"1","filter":{"state":"a b"},"more":{"k":"v"},"where":{"n":1},"created_lt":"x"}`, "GET /orders/1?filter%5Bstate%5D=a%20b&k=v&where=%7B%22n%22%3A1%7D&created%3C=x"},
		{shop, "orders/get", `{"id":"1","X-Flags":[true,false],"theme":"a; b=c","tags":[]}`, "GET /orders/1 map[Cookie:[theme=a%3B%20b%3Dc] X-Flags:[true,false]]"},
		{shop, "map", `{"at":["a","b"],"box":{"x":1,"y":2}}`, "GET /maps/.a.b/;x=1;y=2"},
		{shop, "DELETE", `{"id":"1"}`, "DELETE /orders/1"},
		{shop, "putOrder", `{"id":"1","body_id":2,"total":12345678901234567.890,"state":null,"part":{"parts":[{"parts":[]}]}}`,
			"PUT /orders/1 " + asJSON + `{"total":12345678901234567.890,"state":null,"part":{"parts":[{"parts":[]}]},"id":2}`},
		{shop, "PostRefunds", `{"order":7,"events":["a","b"],"metadata":{"why":"a&b"},"expand":["x"]}`,
			"POST /refunds " + asForm + "order=7&events=a&events=b&metadata%5Bwhy%5D=a%26b&expand%5B0%5D=x"},
		{shop, "PostRefunds", `{}`, "POST /refunds"},
		{shop, "upload", `{"file":{"filename":"a\".txt","base64":"aGk="},"about":{"size":2}}`, `POST /uploads map[Content-Type:[multipart/form-data]] ` +
			`name="file"; filename="a%22.txt" Content-Type: application/octet-stream hi name="about" Content-Type: application/json {"size":2}`},
		{shop, "replace", `{"body":"bytes"}`, "PUT /uploads map[Content-Type:[application/octet-stream]] bytes"},
		{shop, "tag", `{"body":["a"]}`, "PATCH /uploads " + asJSON + `["a"]`},
		{swagger, "find", `{"id":1,"csv":["a,b","c"],"multi":["a","b"],"ssv":["a","b"]}`, "GET /pets/1?csv=a%2Cb,c&multi=a&multi=b&ssv=a%20b"},
		{swagger, "save", `{"id":1,"name":null}`, "PUT /pets/1 " + asJSON + `{"name":null}`},
		{swagger, "rename", `{"id":1,"name":"a b"}`, "PATCH /pets/1 " + asForm + "name=a+b"},
		{swagger, "photo", `{"id":1,"photo":"x"}`, `POST /pets/1 map[Content-Type:[multipart/form-data]] name="photo"; filename="photo" Content-Type: application/octet-stream x`},
		{"\uFEFF" + withBody(`{"type": ["string", "null"]}`), "only", `{"body":"a"}`, "POST /a " + asJSON + `"a"`},
		{withBody(`{"type": "object"}`), "only", `{"body":{"k":1}}`, "POST /a " + asJSON + `{"k":1}`},
		{withBody(`{"properties": {"a": {}}, "additionalProperties": true}`), "only", `{"b":2,"a":1}`, "POST /a " + asJSON + `{"a":1,"b":2}`},
		{withBody(`{"oneOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}}]}`), "only", `{"body":{"b":1}}`, "POST /a " + asJSON + `{"b":1}`},
		{withBody(`{"properties": {"a": {}, "b": {}}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]}`), "only", `{"body":{"b":1}}`, "POST /a " + asJSON + `{"b":1}`},
		{withBody(`{"type": "array", "enum": ["a"]}`), "only", `{"body":["a"]}`, "POST /a " + asJSON + `["a"]`},
		{only("/é b/{x}:run?acl#Action", `"summary": "s"`), "only", `{"x":"a/b"}`, "POST /%C3%A9%20b/a%2Fb:run?acl"},
	} {
		equal(t, c[1]+" "+c[2], sent(c[0], c[1], c[2], openapi.Options{}), c[3])
	}
}

func TestWhatCannotBeSentIsRefusedWithItsReason(t *testing.T) {
	shop := shop(t)
	for _, c := range [][4]string{
		{shop, "orders/get", `{"id":".."}`, "another path"},
		{shop, "orders/get", `{"id":"."}`, "another path"},
		{shop, "orders/get", `{"id":""}`, "cannot be empty"},
		{shop, "map", `{"at":["."],"box":{"x":1}}`, "another path"},
		{only("/{a}{b}", `"summary": "s"`), "only", `{"a":".","b":"."}`, "another path"},
		{shop, "orders/get", `{"id":"1","Authorization":"mine"}`, "invalid"},
		{shop, "orders/get", `{"id":"1","api_key":"mine"}`, "invalid"},
		{shop, "orders/get", `{"id":"1","more":{"api_key":"mine"}}`, "another parameter"},
		{shop, "orders/get", `{"id":"1","more":{"tags":"mine"}}`, "another parameter"},
		{shop, "orders/get", `{"id":"` + strings.Repeat("a", 70_000) + `"}`, "64 KiB"},
		{only("/a", `"parameters": [{"name": "X-A", "in": "header"}]`), "only", `{"X-A":"a\r\nHost: b"}`, "line break"},
		{shop, "putOrder", `{"id":"1","total":0.1}`, "invalid"},
		{shop, "putOrder", `{"id":"1","total":1,"created":"now"}`, "invalid"},
		{shop, "putOrder", `{"id":"1","total":1,"part":{"parts":[{"parts":3}]}}`, "invalid"},
		{shop, "PostRefunds", `{"events":["a"]}`, "order is missing"},
		{shop, "upload", `{"file":{"base64":"!"}}`, "base64"},
		{shop, "upload", `{"file":{"text":"a","content_type":"a/b\r\nX: y"}}`, "media type"},
		{withBody(`{"$ref": "https://example.com/a.json"}`), "only", "", "not followed"},
		{withBody(`{"$ref": "other.yaml#/A"}`), "only", "", "not followed"},
		{withBody(`{"$ref": "#/nowhere"}`), "only", "", "leads to nothing"},
		{only("/a", `"requestBody": {"$ref": "#/paths/~1a/post/requestBody"}`), "only", "", "in a circle"},
		{only("/../admin", `"summary": "s"`), "only", "", "hold no .."},
		{only("@example.org/", `"summary": "s"`), "only", "", "start with /"},
		{only("/a", `"parameters": [`+strings.Repeat("{},", 2000)+`{}]`), "only", "", "the limit is 2000"},
		{`{"openapi": "3.0.0", "paths": {`, "", "", "unexpected EOF"},
		{`{"a":` + strings.Repeat("[", 20_000), "", "", "depth"},
		{"swagger: 1.2", "", "", "neither"},
		{"", "", "", "empty"},
		{"a: &a [*a]", "", "", "aliases"},
		{"a: &a {<<: [*a, *a]}", "", "", "aliases"},
		{"a: " + strings.Repeat("x", 16<<20), "", "", "16 MiB"},
		{strings.Repeat(" ", openapi.MaxBytes+1), "", "", "64 MiB"},
	} {
		if got := sent(c[0], c[1], c[2], openapi.Options{}); !strings.Contains(got, c[3]) {
			t.Errorf("%s %.80s gave %.200s, want %q", c[1], c[2], got, c[3])
		}
	}
}

func TestSchemaIsFlatAndKeepsItsDigits(t *testing.T) {
	o, err := operation(shop(t), "putOrder", openapi.Options{})
	must(t, err)
	equal(t, "the schema", string(o.Schema), `{"type":"object","properties":{"id":{"type":"string"},`+
		`"total":{"type":"number","exclusiveMinimum":0.10},"state":{"type":["string","null"],"enum":["open","paid",null]},"part":{"$ref":"#/$defs/Part"},`+
		`"body_id":{"type":"integer","description":"\"id\" in the body."}},"required":["id","total"],"additionalProperties":false,`+
		`"$defs":{"Part":{"type":"object","properties":{"parts":{"type":"array","items":{"$ref":"#/$defs/Part"}}}}}}`)
}

func TestKeyFieldIsTheSidecarsToFill(t *testing.T) {
	o := openapi.Options{KeyField: "request_id"}
	for _, c := range [][4]string{
		{shop(t), "PostRefunds", `{"order":7}`, "order=7&request_id=KEY"},
		{shop(t), "PostRefunds", `{"order":7,"request_id":"mine"}`, "invalid"},
		{only("/a", `"parameters": [{"name": "request_id", "in": "query"}]`), "only", `{}`, "/a?request_id=KEY"},
		{withBody(`{"properties": {"request_id": {}}, "additionalProperties": true}`), "only", `{"request_id":"mine"}`, `{"request_id":"KEY"}`},
	} {
		if got := sent(c[0], c[1], c[2], o); !strings.Contains(got, c[3]) {
			t.Errorf("%s gave %s, want %s", c[2], got, c[3])
		}
	}
}

func TestSchemasThatMultiplyStaySmall(t *testing.T) {
	var schemas strings.Builder
	for n := range 5000 {
		fmt.Fprintf(&schemas, `"s%d": {"type": "object", "properties": {"a": {"$ref": "#/x/s%d"}, "b": {"$ref": "#/x/s%[2]d"}}},`, n, n+1)
	}
	o, err := operation(`{"x": {`+schemas.String()+`"s5000": {}},`+withBody(`{"$ref": "#/x/s0"}`)[1:], "only", openapi.Options{})
	must(t, err)
	must(t, arguments.NewSchema(o.Schema).Err())
	equal(t, "it is under 200 KB", len(o.Schema) < 200_000, true)
}

func FuzzOperation(f *testing.F) {
	f.Add(shop(f), `{"id":"1","more":{"a":"b"},"order":1,"body":["a"],"at":["a"],"box":{"x":1}}`)
	f.Add(swagger, `{"id":1,"name":"a","photo":{"text":"a"}}`)
	f.Add(withBody(`{"allOf": [{"$ref": "#/paths"}], "properties": {"a": {"enum": [1], "nullable": true}}}`), `{"a":null}`)
	f.Add("openapi: 3.1\npaths: {'/{a}.{b}': &p {get: {<<: {parameters: [{name: a, in: path, style: label}]}}}, /c: *p}", `{"a":".","b":[]}`)
	f.Fuzz(func(t *testing.T, document, raw string) {
		doc, err := openapi.Parse([]byte(document))
		given, isObject := arguments.Object(raw)
		if err != nil || !isObject {
			return
		}
		entries, _ := doc.Entries()
		for _, e := range entries {
			o, err := doc.Operation(e, openapi.Options{KeyField: "request_id"})
			if err != nil {
				continue
			}
			if !json.Valid(o.Schema) {
				t.Fatalf("the schema is no JSON: %s", o.Schema)
			}
			r, err := o.Request(base, given, "KEY")
			if err != nil {
				continue
			}
			template, _, _ := strings.Cut(o.Path, "?")
			if path := r.URL.EscapedPath(); r.URL.Host != base.Host || strings.Contains(path+"/", "/../") || strings.Count(path, "/") != 1+strings.Count(template, "/") {
				t.Fatalf("%s became %s", o.Path, r.URL)
			}
		}
	})
}
