package policy

import (
	"errors"
	"reflect"
	"slices"
	"strings"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// extraMatches holds how many more words than it is written with a command with globs is tried with.
var extraMatches = []int{0, 1, 2, 32}

// maxGlobWords is the most words from a command's first glob on that are told apart.
const maxGlobWords = 64

var (
	globType = types.NewOpaqueType("glob")
	errGlob  = errors.New("it depends on the files that a glob matches")
)

// A globWord is a command's word at or after its first glob, which may stand for any number of
// words. Whatever a condition asks of it fails, except that it differs from what it cannot be.
type globWord struct{ patterns []string }

func (w *globWord) Type() ref.Type { return globType }

func (w *globWord) Value() any { return w }

func (w *globWord) ConvertToNative(reflect.Type) (any, error) { return nil, errGlob }

func (w *globWord) ConvertToType(ref.Type) ref.Val { return types.WrapErr(errGlob) }

func (w *globWord) Equal(other ref.Val) ref.Val {
	if text, ok := other.(types.String); ok && !tool.MatchAny(w.patterns, string(text)) {
		return types.False
	}
	return types.WrapErr(errGlob)
}

// withGlobs gives commands as a condition must see them to tell what globs could do. Each command
// with a glob is made longer by extra words.
func (l Line) withGlobs(commands [][]string, extra int) []any {
	out := make([]any, len(commands))
	for i, argv := range commands {
		first := slices.IndexFunc(argv, l.isGlob)
		if first < 0 {
			out[i] = argv
			continue
		}
		open := &globWord{patterns: widePatterns(argv[first:])}
		words := slices.Repeat([]any{open}, len(argv)+extra)
		for at, word := range argv[:first] {
			words[at] = word
		}
		out[i] = words
	}
	return out
}

// widePatterns gives patterns for tool.Match that match at least all that the shell's would.
func widePatterns(words []string) []string {
	if len(words) > maxGlobWords {
		return []string{"*"}
	}
	patterns := slices.Clone(words)
	for i, word := range words {
		if start, end := strings.IndexAny(word, "[?"), strings.LastIndexAny(word, "]?"); 0 <= start && start <= end {
			patterns[i] = word[:start] + "*" + word[end+1:]
		}
	}
	return patterns
}
