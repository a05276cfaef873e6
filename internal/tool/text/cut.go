package text

// CutMiddle keeps the first and last keep/2 bytes of s, if it has more than keep. In the gap it puts
// what marker says of the n bytes that are left out from offset on.
func CutMiddle(s string, keep int, marker func(offset, n int) string) string {
	if len(s) <= keep {
		return s
	}
	head, tail := Head(s, keep/2), Tail(s, keep/2)
	return head + marker(len(head), len(s)-len(head)-len(tail)) + tail
}

// Fit is CutMiddle for a limit that the marker counts towards.
func Fit(s string, limit int, marker func(offset, n int) string) string {
	if len(s) <= limit {
		return s
	}
	return CutMiddle(s, max(limit-len(marker(len(s), len(s))), 0), marker)
}
