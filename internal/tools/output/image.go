package output

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	_ "image/gif" // Providers take it.
	"image/jpeg"
	"image/png"
	"strings"
	"sync"

	"golang.org/x/image/draw"
	_ "golang.org/x/image/webp" // Providers take it.

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const (
	// A provider refuses every later request of a conversation that holds an image past its limits.
	maxImageSide  = 8000
	maxImageBytes = 3 << 20
	// maxShrunkSide is that of an image which had too many bytes. Providers scale a larger one down anyway.
	maxShrunkSide = 2000
	// maxDecodedPixels bounds the memory that shrinking takes.
	maxDecodedPixels = 40_000_000
)

// shrinking lets one image at a time be decoded.
var shrinking sync.Mutex

// fitImages gives each image the type that its bytes have, and shrinks or leaves out one that a provider
// would refuse. The notes say so.
func fitImages(parts []tool.Part) (fitted []tool.Part, notes string) {
	for _, part := range parts {
		if part.Type != "image" && (len(part.Data) == 0 || !strings.HasPrefix(part.MIMEType, "image/")) {
			fitted = append(fitted, part)
			continue
		}
		config, format, err := image.DecodeConfig(bytes.NewReader(part.Data))
		switch {
		case err != nil && part.Type != "image":
			part.MIMEType, err = "application/octet-stream", nil // A file, which must not be shown as an image.
		case err != nil || config.Width == 0 || config.Height == 0:
			err = errors.New("it is not a PNG, JPEG, GIF or WebP")
		case max(config.Width, config.Height) <= maxImageSide && len(part.Data) <= maxImageBytes:
			part.MIMEType, err = "image/"+format, intact(part.Data, config, format)
		default:
			var size image.Point
			if size, err = shrink(&part, config); err == nil {
				notes += fmt.Sprintf("\n[An image was shrunk from %d by %d to %d by %d pixels.]", config.Width, config.Height, size.X, size.Y)
			}
		}
		if err != nil {
			notes += fmt.Sprintf("\n[An image was left out: %v.]", err)
			continue
		}
		fitted = append(fitted, part)
	}
	return fitted, notes
}

// endings mark the end of an image, by its format.
var endings = map[string]string{"png": "IEND\xaeB`\x82", "jpeg": "\xff\xd9"}

// intact refuses an image that is cut off. Decoding alone cannot judge that, since the library is stricter than most.
func intact(data []byte, config image.Config, format string) error {
	if bytes.HasSuffix(data, []byte(endings[format])) || config.Width*config.Height > maxDecodedPixels {
		return nil
	}
	shrinking.Lock()
	defer shrinking.Unlock()
	if _, _, err := image.Decode(bytes.NewReader(data)); err != nil {
		return errors.New("it is cut off or damaged")
	}
	return nil
}

func shrink(part *tool.Part, config image.Config) (size image.Point, _ error) {
	if config.Width*config.Height > maxDecodedPixels {
		return size, fmt.Errorf("it has %d by %d pixels, and the limit is %d million", config.Width, config.Height, maxDecodedPixels/1_000_000)
	}
	shrinking.Lock()
	defer shrinking.Unlock()
	whole, format, err := image.Decode(bytes.NewReader(part.Data))
	if err != nil {
		return size, errors.New("it is too large, and damaged")
	}
	longest, side := max(config.Width, config.Height), maxImageSide
	if len(part.Data) > maxImageBytes {
		side = min(longest, maxShrunkSide)
	}
	for ; ; side /= 2 {
		size = image.Pt(max(config.Width*side/longest, 1), max(config.Height*side/longest, 1))
		small := image.NewRGBA(image.Rectangle{Max: size})
		draw.ApproxBiLinear.Scale(small, small.Rect, whole, whole.Bounds(), draw.Src, nil)
		var encoded bytes.Buffer
		if format == "jpeg" {
			part.MIMEType, err = "image/jpeg", jpeg.Encode(&encoded, small, nil)
		} else {
			part.MIMEType, err = "image/png", png.Encode(&encoded, small)
		}
		if part.Data = encoded.Bytes(); err != nil || len(part.Data) <= maxImageBytes {
			return size, err
		}
	}
}
