package openapi

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/toolsidecar/toolsidecar/internal/guard/egress"
	"github.com/toolsidecar/toolsidecar/internal/tools/remote"
)

// maxHeadBytes bounds the URL, and the headers together.
const maxHeadBytes = 64 << 10

// Request makes the request for arguments that fit the schema. Nothing in them changes the base's scheme, host, path
// or query. key goes into the KeyField. The error is for a model.
func (o *Operation) Request(base *url.URL, arguments json.RawMessage, key string) (remote.Request, error) {
	r := remote.Request{Method: o.Method, Header: http.Header{}}
	given := &node{raw: []byte(arguments)}
	template, fixedQuery, _ := strings.Cut(o.Path, "?")
	query := []string{base.RawQuery}
	for pair := range strings.SplitSeq(fixedQuery, "&") {
		if !strings.Contains(pair, "{") {
			query = append(query, egress.EscapeQuery(pair))
		}
	}
	var (
		members    []member
		cookies    []string
		pathValues = map[string]string{}
		headBytes  int
	)
	for _, in := range o.inputs {
		value := given.get(in.argument)
		switch {
		case in.In == InPath:
			if value == nil || strings.Join(in.words(value, escape), "") == "" {
				return r, fmt.Errorf("%s is a part of the path, and cannot be empty", in.argument)
			}
			pathValues[in.Name] = in.text(value, escape)
		case value == nil:
		case in.In == InBody:
			members = append(members, member{in, json.RawMessage(value.raw)})
		case value.kind() == 'n':
		case in.In == InHeader:
			text := in.text(value, func(s string) string { return s })
			if !httpguts.ValidHeaderFieldValue(text) {
				return r, fmt.Errorf("%s is a header, and cannot hold a line break or another control character", in.argument)
			}
			r.Header.Set(in.Name, text)
			headBytes += len(text)
		default:
			pairs, err := o.encodedPairs(in, value)
			if err != nil {
				return r, err
			}
			if in.In == InCookie {
				cookies = append(cookies, pairs...)
			} else {
				query = append(query, pairs...)
			}
		}
	}
	if cookies != nil {
		r.Header.Set("Cookie", strings.Join(cookies, "; "))
	}
	if o.key != nil && o.key.In == InQuery {
		query = append(query, escape(o.key.Name)+"="+escape(key))
	}
	path, err := fillPath(template, pathValues)
	if err != nil {
		return r, err
	}
	if r.URL, err = url.Parse(base.Scheme + "://" + base.Host + strings.TrimSuffix(base.EscapedPath(), "/") + path); err != nil {
		return r, fmt.Errorf("the path cannot be written: %w", egress.Cause(err))
	}
	r.URL.User, r.URL.RawQuery = base.User, strings.Join(slices.DeleteFunc(query, func(pair string) bool { return pair == "" }), "&")
	if max(len(r.URL.String()), headBytes+len(r.Header.Get("Cookie"))) > maxHeadBytes {
		return r, fmt.Errorf("the URL or the headers would be over the limit of %d KiB", maxHeadBytes>>10)
	}
	if members, err = o.allMembers(members, given, key); err != nil {
		return r, err
	}
	contentType, data, err := o.body.write(members)
	if r.Body = data; contentType != "" {
		r.Header.Set("Content-Type", contentType)
	}
	return r, err
}

// encodedPairs writes a query parameter or a cookie. The members of an object become parameters of their own, and
// so must not stand in for another.
func (o *Operation) encodedPairs(in input, value *node) (pairs []string, _ error) {
	for _, f := range in.pairs(value, escape) {
		name, _ := url.QueryUnescape(f.Name) // It was just escaped.
		place := Place{in.In, name}
		if name != in.Name && (o.isReserved(place) || slices.ContainsFunc(o.inputs, func(other input) bool { return other.is(place) })) {
			return nil, fmt.Errorf("%s cannot have the member %.80q, which is another parameter", in.argument, name)
		}
		pairs = append(pairs, f.Name+"="+f.Value)
	}
	return pairs, nil
}

// allMembers adds the members that are no listed argument, and checks that a body which is sent is whole.
func (o *Operation) allMembers(members []member, given *node, key string) ([]member, error) {
	if o.body.open {
		listed := map[string]bool{}
		for _, in := range o.inputs {
			listed[in.argument], listed[in.Name] = true, true
		}
		for _, name := range given.keys() {
			if !listed[name] && name != "" && !o.isReserved(Place{InBody, name}) {
				members = append(members, o.body.member(name, json.RawMessage(given.get(name).raw)))
			}
		}
	}
	if o.key != nil && o.key.In == InBody {
		members = append(members, member{*o.key, json.RawMessage(`"` + key + `"`)})
	}
	for _, in := range o.inputs {
		if in.In == InBody && in.required && members != nil && given.get(in.argument) == nil {
			return nil, fmt.Errorf("%s is missing, which the body must have", in.argument)
		}
	}
	return members, nil
}

// fillPath takes values that are escaped, so that each stays within its segment.
func fillPath(template string, values map[string]string) (string, error) {
	segments := strings.Split(template, "/")
	for i, segment := range segments {
		literals, names := variables.Split(segment, -1), variables.FindAllString(segment, -1)
		var pieces []string
		for j, literal := range literals {
			if unescaped, err := url.PathUnescape(literal); err == nil {
				literal = unescaped
			}
			// One character that net/url would escape makes it decode the whole path and encode it anew, slashes and all.
			pieces = append(pieces, strings.ReplaceAll((&url.URL{Path: literal}).EscapedPath(), "/", "%2F"))
			if j < len(names) {
				pieces = append(pieces, values[strings.Trim(names[j], "{}")])
			}
		}
		filled := strings.Join(pieces, "")
		if segments[i] = filled; filled == ".." || filled == "." && names != nil {
			return "", fmt.Errorf("%s cannot be %q, which would name another path", segment, filled)
		}
	}
	return strings.Join(segments, "/"), nil
}
