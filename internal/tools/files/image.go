package files

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// maxImageBytes bounds what is read. The chain shrinks an image that is too large for a model.
const maxImageBytes = 32 << 20

// imageType gives the type of an image that models take, or "".
func imageType(f *os.File) string {
	var start [16]byte
	n, _ := f.ReadAt(start[:], 0)
	if kind := http.DetectContentType(start[:n]); slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp"}, kind) {
		return kind
	}
	return ""
}

func readImage(f *os.File, path, kind string, size int64) (tool.Output, error) {
	if size > maxImageBytes {
		return tool.Output{}, tool.Invalid("%q is an image of %d bytes, and the limit is %d MiB; make a smaller copy with exec_command", path, size, maxImageBytes>>20)
	}
	data, err := io.ReadAll(io.LimitReader(f, maxImageBytes))
	if err != nil {
		return tool.Output{}, explain(path, err)
	}
	return tool.Output{Text: fmt.Sprintf("[%s is an image: %s, %d bytes.]", path, kind, size), Content: []tool.Part{{Type: "image", MIMEType: kind, Data: data}}}, nil
}
