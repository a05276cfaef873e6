package policy

// Fits reports whether a condition that gives a right surely holds for a call. It does not where it
// cannot be evaluated, or asks about commands or paths that the call does not have or cannot tell.
func (c *Condition) Fits(in Input) bool {
	judged := call{Input: in, line: ReadLine(in.Shell), variables: variables(in)}
	if !c.onCommands {
		judged.line = ReadLine(nil)
	}
	fits, _ := judged.allowedBy(&Rule{When: c})
	return fits
}
