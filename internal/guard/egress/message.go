package egress

import (
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
)

// ErrTooLarge is ReadBody's error for a body over its limit.
var ErrTooLarge = errors.New("the response is too large")

// DropTransportHeaders removes the headers that are the connection's business, and no model's. With
// its own Accept-Encoding a request would be answered in bytes that cannot be redacted.
func DropTransportHeaders(header http.Header) {
	for _, name := range []string{
		"Accept-Encoding", "Connection", "Content-Length", "Host", "Keep-Alive", "Proxy-Authorization", "Proxy-Connection",
		"Te", "Trailer", "Transfer-Encoding", "Upgrade",
	} {
		header.Del(name)
	}
}

// EscapeQuery encodes the spaces and non-ASCII text of a query, as a browser does and net/http does not.
func EscapeQuery(query string) string {
	var b strings.Builder
	for _, c := range []byte(query) {
		if c <= ' ' || c > '~' || c == '"' || c == '<' || c == '>' {
			fmt.Fprintf(&b, "%%%02X", c)
		} else {
			b.WriteByte(c)
		}
	}
	return b.String()
}

// ReadBody reads and closes a response's body, of at most limit bytes after decompression. It gives
// all of it or nothing, since a cut could leave half a secret.
func ReadBody(response *http.Response, limit int) (body []byte, err error) {
	defer response.Body.Close()
	r := io.Reader(response.Body)
	// net/http undoes gzip. Some servers send deflate unasked.
	if strings.EqualFold(response.Header.Get("Content-Encoding"), "deflate") && response.ContentLength != 0 && response.Request.Method != http.MethodHead {
		if r, err = zlib.NewReader(r); err != nil {
			return nil, err
		}
	}
	if body, err = io.ReadAll(io.LimitReader(r, int64(limit)+1)); err != nil {
		return nil, err
	}
	if len(body) > limit {
		return nil, ErrTooLarge
	}
	return body, nil
}

// Cause strips from an HTTP client's error the URL, whose query may hold a secret.
func Cause(err error) error {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return withURL.Err
	}
	return err
}

// withoutReplay keeps net/http from sending a request again by itself when a pooled connection breaks
// after the request went out, as it does for any that has an idempotency header. It looks only for
// the canonical spelling, and servers ignore case.
func withoutReplay(request *http.Request) *http.Request {
	for _, name := range []string{"Idempotency-Key", "X-Idempotency-Key"} {
		if values, ok := request.Header[name]; ok {
			request = request.Clone(request.Context())
			delete(request.Header, name)
			request.Header[strings.ToLower(name)] = values
		}
	}
	return request
}

// MayResend reports whether a redirect may take a request's body along: within its origin, or from http
// to https on the same host's usual ports.
func MayResend(from, to *url.URL) bool {
	if from.Scheme == "http" && to.Scheme == "https" && from.Port() == "" {
		from = &url.URL{Scheme: "https", Host: from.Host}
	}
	return from.Scheme == to.Scheme && Address(from) == Address(to)
}
