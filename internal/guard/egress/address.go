package egress

import (
	"net/netip"
	"slices"
	"strings"

	"code.dny.dev/ssrf"
)

// Class is what an address is to the guard. The zero value refuses.
type Class int

// The classes, strictest first.
const (
	// Metadata is a cloud's instance service, which hands out credentials. Nothing opens it.
	Metadata Class = iota
	// Internal is loopback, private, CGNAT, multicast, reserved or an IPv4 address inside an IPv6 one.
	Internal
	// Public is all the rest.
	Public
)

func prefixes(texts ...string) []netip.Prefix {
	all := make([]netip.Prefix, len(texts))
	for i, text := range texts {
		all[i] = netip.MustParsePrefix(text)
	}
	return all
}

var (
	metadataRanges = prefixes(
		"169.254.0.0/16",         // Each cloud picks its own addresses in this range.
		"100.100.100.200/32",     // Alibaba
		"168.63.129.16/32",       // Azure
		"192.0.0.192/32",         // Oracle
		"fd00:ec2::/64",          // AWS
		"fd20:ce::254/128",       // Google
		"fd00:c1::a9fe:a9fe/128", // Oracle
		"fd00:a9fe:a9fe::1/128",  // Akamai
		"fd00:42::42/128",        // Scaleway
		"fe80::a9fe:a9fe/128",    // OpenStack
	)
	metadataNames = []string{
		"metadata", "metadata.google.internal", "metadata.goog", "metadata.azure.com", "metadata.azure.internal",
		"metadata.tencentyun.com", "instance-data", "instance-data.ec2.internal",
	}
	// endsInIPv4 holds the compatible, mapped, translated and NAT64 forms.
	endsInIPv4 = prefixes("::/96", "::ffff:0:0/96", "::ffff:0:0:0/96", "64:ff9b::/96", "64:ff9b:1::/48")
	sixToFour  = netip.MustParsePrefix("2002::/16")
	teredo     = netip.MustParsePrefix("2001::/32")
)

func within(ranges []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// Classify judges an address by the IANA registries of special addresses.
func Classify(addr netip.Addr) Class {
	addr = addr.WithZone("") // No prefix contains an address that has a zone.
	inner, wrapped := embedded(addr)
	switch {
	case !addr.IsValid(), within(metadataRanges, addr), wrapped && within(metadataRanges, inner):
		return Metadata
	case wrapped, addr.Is4() && within(ssrf.IPv4DeniedPrefixes, addr),
		addr.Is6() && (!ssrf.IPv6GlobalUnicast.Contains(addr) || within(ssrf.IPv6DeniedPrefixes, addr)):
		return Internal
	}
	return Public
}

// embedded returns the IPv4 address that a gateway would take addr to.
func embedded(addr netip.Addr) (netip.Addr, bool) {
	b := addr.As16()
	switch {
	case within(endsInIPv4, addr):
		return netip.AddrFrom4([4]byte(b[12:])), true
	case sixToFour.Contains(addr):
		return netip.AddrFrom4([4]byte(b[2:6])), true
	case teredo.Contains(addr):
		return netip.AddrFrom4([4]byte{^b[12], ^b[13], ^b[14], ^b[15]}), true
	}
	return netip.Addr{}, false
}

func isLocalhost(name string) bool {
	return name == "localhost" || strings.HasSuffix(name, ".localhost")
}

// endsInNumber reports whether some resolver would read the name as an address, as many read
// 2130706433, 0x7f.1 and 127.1. No real name ends in a number.
func endsInNumber(name string) bool {
	last := name[strings.LastIndexByte(name, '.')+1:]
	if digits, ok := strings.CutPrefix(last, "0x"); ok {
		return strings.Trim(digits, "0123456789abcdef") == ""
	}
	return strings.Trim(last, "0123456789") == ""
}
