package files

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"
)

func same(s string) string { return s }

func patched(ctx context.Context, content, patch string) (*document, error) {
	edits, err := parsePatch(patch)
	if err != nil {
		return nil, err
	}
	d, err := parseDocument("f", []byte(content), nil)
	if err != nil {
		return nil, err
	}
	return d, d.apply(ctx, "f", edits[0].hunks, same)
}

func FuzzPatch(f *testing.F) {
	const content = "class A:\n    def a():\n        x\n\n    def b():\n        x\r\nend"
	for _, patch := range []string{
		"*** Begin Patch\n*** Update File: f\n@@ class A:\n@@ def b\n-        x\n+        y\n*** End Patch",
		"*** Begin Patch\n*** Add File: g\n+a\n*** Delete File: f\n*** Update File: h\n*** Move to: i\n-end\n*** End of File\n*** End Patch",
		"diff --git a/f b/f\nold mode 100644\nnew mode 100755\n--- a/f\n+++ b/f\n@@ -7,1 +7,1 @@\n-end\n\\ No newline at end of file\n+END\n@@ -0,0 +1 @@\n+a\n",
		"diff --git \"a/f\" \"b/g\"\nrename from f\nrename to g\n-- \n2.39\n", "--- f\t1970-01-01 00:00:00 +0000\n+++ f\n@@ -0,0 +1 @@\n+a\n",
	} {
		f.Add(content, patch)
	}
	f.Fuzz(func(t *testing.T, content, patch string) {
		before, _ := parseDocument("f", []byte(content), nil)
		after, err := patched(t.Context(), content, patch)
		if err != nil {
			return
		}
		edits, _ := parsePatch(patch)
		want := len(before.lines)
		for _, h := range edits[0].hunks {
			for _, l := range h.lines {
				want += map[byte]int{'+': 1, '-': -1}[l.op]
			}
		}
		if len(after.lines) != want {
			t.Errorf("the file has %d lines, want %d", len(after.lines), want)
		}
	})
}

// manyHunks gives a file of so many functions, and a patch that changes each.
func manyHunks(functions int, anchored bool) (content, patch string) {
	var file, hunks strings.Builder
	for i := range functions {
		fmt.Fprintf(&file, "    def f%d(self):\n%s        return 0\n\n", i, strings.Repeat("        step()\n", 17))
		if anchored {
			fmt.Fprintf(&hunks, "@@ def f%d\n-        return 0\n+        return 1\n", i)
		} else {
			fmt.Fprintf(&hunks, "@@\n     def f%d(self):\n-        step()\n+        skip()\n", i)
		}
	}
	return file.String(), "*** Begin Patch\n*** Update File: f\n" + hunks.String() + "*** End Patch"
}

func TestAnchorsAreFoundAlikeByScanAndByIndex(t *testing.T) {
	content, patch := manyHunks(3*maxScans, true)
	d, err := patched(t.Context(), content, patch)
	if err != nil || d.text() != strings.ReplaceAll(content, "return 0", "return 1") {
		t.Errorf("the patch gave another text, or %v", err)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := patched(ended, content, patch); err == nil || !strings.Contains(err.Error(), "the call ended") {
		t.Errorf("a call that has ended gave %v", err)
	}
}

// BenchmarkPatchAtTenTimesTheSize applies 500 hunks to 10,000 lines, and 5,000 to 100,000.
func BenchmarkPatchAtTenTimesTheSize(b *testing.B) {
	for _, anchored := range []bool{false, true} {
		b.Run(fmt.Sprint("anchored=", anchored), func(b *testing.B) {
			var took [2]time.Duration
			for b.Loop() {
				for i, functions := range []int{500, 5000} {
					content, patch := manyHunks(functions, anchored)
					start := time.Now()
					if _, err := patched(b.Context(), content, patch); err != nil {
						b.Fatal(err)
					}
					took[i] += time.Since(start)
				}
			}
			b.ReportMetric(float64(took[1])/float64(took[0]), "large/small")
		})
	}
}
