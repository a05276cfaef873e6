package text

import "slices"

// places are the names of arguments that say where a call acts.
var places = []string{"path", "file_path", "filename", "file", "url"}

// IsPlace reports whether an argument with this name says where a call acts, which a person should
// read before what it does there.
func IsPlace(name string) bool { return slices.Contains(places, name) }
