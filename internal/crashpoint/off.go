//go:build !crashpoints

package crashpoint

// Reach does nothing in this build.
func Reach(Point) {}

// IntentOff is false in this build.
func IntentOff() bool { return false }
