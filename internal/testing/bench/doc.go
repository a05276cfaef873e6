// Package bench measures the real binary from a second process, in turns with what it is compared
// to. `make bench` runs it.
package bench
