// Package retryafter reads how long an HTTP server asks its client to wait.
package retryafter

import (
	"net/http"
	"strconv"
	"time"
)

const longest = 365 * 24 * time.Hour

// Read understands Retry-After, as seconds or as a date, and the Retry-After-Ms of model providers.
// The wait is between zero and a year. said is false if the server named none that can be read.
func Read(header http.Header, now time.Time) (wait time.Duration, said bool) {
	if wait, said = count(header.Get("Retry-After-Ms"), time.Millisecond); said {
		return wait, true
	}
	value := header.Get("Retry-After")
	if date, err := http.ParseTime(value); err == nil {
		return min(max(date.Sub(now), 0), longest), true
	}
	return count(value, time.Second)
}

func count(value string, unit time.Duration) (time.Duration, bool) {
	if n, err := strconv.ParseFloat(value, 64); err == nil && n >= 0 {
		return time.Duration(min(n*float64(unit), float64(longest))), true
	}
	return 0, false
}
