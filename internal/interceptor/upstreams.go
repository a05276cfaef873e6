package interceptor

import (
	"maps"
	"slices"
)

// Upstream is the state of one circuit breaker: "closed", "half-open" or "open".
type Upstream struct {
	// Name may be a model's text.
	Name, Circuit string
}

// Upstreams lists the upstreams that calls have gone to, by name.
func (c *Chain) Upstreams() []Upstream {
	c.breakers.mu.Lock()
	defer c.breakers.mu.Unlock()
	var all []Upstream
	for _, name := range slices.Sorted(maps.Keys(c.breakers.all)) {
		all = append(all, Upstream{name, c.breakers.all[name].State().String()})
	}
	return all
}
