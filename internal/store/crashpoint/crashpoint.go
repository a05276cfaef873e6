// Package crashpoint names the moments at which the crash harness kills the sidecar. They act only
// in a binary built with the tag "crashpoints".
package crashpoint

// A Point is a moment in the life of a call.
type Point string

// The points, in the order in which a call meets them.
const (
	AfterAccept  Point = "after-accept"
	BeforeIntent Point = "before-intent"
	AfterIntent  Point = "after-intent"
	BeforeResult Point = "before-result"
	AfterResult  Point = "after-result"
)
