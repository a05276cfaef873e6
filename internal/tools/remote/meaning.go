package remote

import (
	"net/url"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// meaning gives the policy the URL as a server will take it: the host in lower case, with no user,
// default port, needless escape or dot segment.
func (p *plan) meaning() tool.Meaning {
	written, err := url.Parse(strings.TrimSpace(p.URL))
	if err != nil {
		return tool.Meaning{}
	}
	host := strings.TrimSuffix(strings.ToLower(written.Host), map[string]string{"http": ":80", "https": ":443"}[written.Scheme])
	base := url.URL{Scheme: written.Scheme, Host: strings.TrimSuffix(host, ".")}
	plain := base.ResolveReference(&url.URL{Path: written.Path, RawQuery: written.RawQuery})
	return tool.Meaning{
		Readings: []map[string]any{{"url": plain.String(), "method": p.method}},
		Indirect: written.User != nil || plain.Path != written.Path,
	}
}
