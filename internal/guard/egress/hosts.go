package egress

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/idna"
)

// A Host is a pattern for hosts: a name, "*.example.com" (any depth below it), an address, a CIDR
// range or "*". All but a range may end in a port; without one, any port matches.
// The zero Host matches nothing.
type Host struct {
	text, name string
	addresses  netip.Prefix
	port       uint16
}

var namePattern = regexp.MustCompile(`^(\*|(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*)$`)

// UnmarshalText reads a pattern.
func (h *Host) UnmarshalText(text []byte) error {
	*h = Host{text: string(text)}
	if prefix, err := netip.ParsePrefix(h.text); err == nil {
		h.addresses = prefix.Masked()
		return nil
	}
	name, valid := strings.Trim(h.text, "[]"), true
	if host, port, err := net.SplitHostPort(h.text); err == nil {
		n, err := strconv.ParseUint(port, 10, 16)
		name, h.port, valid = host, uint16(n), err == nil && n > 0
	}
	if addr, err := netip.ParseAddr(name); valid && err == nil {
		h.addresses = netip.PrefixFrom(addr.WithZone(""), addr.BitLen())
		return nil
	}
	rest, wild := strings.CutPrefix(name, "*.")
	if name = canonical(rest); wild {
		name = "*." + name
	}
	if !valid || !namePattern.MatchString(name) || endsInNumber(name) {
		return fmt.Errorf("want a host such as api.example.com, *.example.com, 127.0.0.1:8080 or 10.0.0.0/8, with no scheme or path, not %q", text)
	}
	h.name = name
	return nil
}

// MarshalText gives the pattern as it was written.
func (h Host) MarshalText() ([]byte, error) { return []byte(h.text), nil }

func (h Host) String() string { return h.text }

// HasPort reports whether the pattern names a port.
func (h Host) HasPort() bool { return h.port != 0 }

// Match reports whether the pattern covers a name or an address, at a port. It looks nothing up.
func (h Host) Match(host string, port uint16) bool {
	if h.port != 0 && h.port != port {
		return false
	}
	host = canonical(host)
	if addr, err := netip.ParseAddr(host); err == nil {
		return h.name == "*" || h.addresses.Contains(addr.WithZone(""))
	}
	if suffix, wild := strings.CutPrefix(h.name, "*"); wild {
		return strings.HasSuffix(host, suffix)
	}
	return host != "" && host == h.name
}

// MatchURL is Match for the host and port that a URL leads to.
func (h Host) MatchURL(u *url.URL) bool {
	host, port, err := split(Address(u))
	return err == nil && h.Match(host, port)
}

// Hosts is a list of patterns.
type Hosts []Host

// Match reports whether one of the patterns matches.
func (hs Hosts) Match(host string, port uint16) bool {
	return slices.ContainsFunc(hs, func(h Host) bool { return h.Match(host, port) })
}

// MatchURL reports whether one of the patterns matches.
func (hs Hosts) MatchURL(u *url.URL) bool {
	return slices.ContainsFunc(hs, func(h Host) bool { return h.MatchURL(u) })
}

// Address gives the HOST:PORT that an http or https URL leads to, the same for every spelling.
func Address(u *url.URL) string {
	port := "80"
	if u.Scheme == "https" {
		port = "443"
	}
	return net.JoinHostPort(canonical(u.Hostname()), cmp.Or(strings.TrimLeft(u.Port(), "0"), u.Port(), port))
}

// canonical maps a name as net/http does before it dials, so that what is judged is what is dialled.
func canonical(host string) string {
	if strings.ContainsFunc(host, func(r rune) bool { return r > 127 }) {
		ascii, err := idna.Lookup.ToASCII(host)
		if err != nil {
			return host
		}
		host = ascii
	}
	return strings.TrimSuffix(strings.ToLower(host), ".")
}

func split(address string) (host string, port uint16, err error) {
	host, digits, err := net.SplitHostPort(address)
	if err != nil {
		return "", 0, err
	}
	n, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || n == 0 || host == "" {
		return "", 0, fmt.Errorf("%q is not a host with a port from 1 to 65535", address)
	}
	return canonical(host), uint16(n), nil
}
