package interceptor

import "slices"

// StageNames lists the stages of a call, outermost first.
func StageNames() (names []string) {
	c := &Chain{}
	for _, s := range slices.Concat(c.around(), c.decide(), c.act()) {
		names = append(names, s.name)
	}
	return names
}
