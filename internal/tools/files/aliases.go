package files

import "github.com/toolsidecar/toolsidecar/internal/tool"

// aliases holds, by tool, the keys that models bring from other agents.
var aliases = map[string]tool.Aliases{
	"read_file": {
		KeyAliases: map[string]string{
			"file_path": "path", "absolute_path": "path", "target_file": "path", "filename": "path", "file": "path",
			"start_line": "offset", "line_start": "offset", "max_lines": "limit",
		},
		Advice: map[string]string{"end_line": lineRange, "line_end": lineRange, "view_range": lineRange},
	},
	"list_dir": {
		KeyAliases: map[string]string{"dir_path": "path", "directory": "path", "directory_path": "path", "target_directory": "path", "file_path": "path"},
		Advice:     map[string]string{"recursive": "use depth, the number of levels to list."},
	},
	"search_files": {
		KeyAliases: map[string]string{"query": "pattern", "regex": "pattern", "include": "glob", "file_pattern": "glob", "directory": "path", "dir_path": "path"},
	},
	"write_file": {
		KeyAliases: map[string]string{
			"file_path": "path", "absolute_path": "path", "target_file": "path", "filename": "path", "file": "path",
			"contents": "content", "file_text": "content",
		},
	},
	"apply_patch": {
		KeyAliases: map[string]string{
			"patch": "input", "diff": "input", "patch_text": "input", "file_path": "path",
			"old_str": "old_string", "new_str": "new_string", "old_text": "old_string", "new_text": "new_string",
		},
		RawText:   "input",
		RawStarts: []string{"*** Begin Patch", "diff --git ", "--- ", "Index: "},
	},
}

const lineRange = "use offset for the first line, and limit for the number of lines."

// Aliases implements tool.Aliased.
func (t inspected) Aliases() tool.Aliases { return aliases[t.Spec().Name] }
