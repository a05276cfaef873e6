package output_test

import (
	"bytes"
	"context"
	"fmt"
	"image"
	"image/jpeg"
	"image/png"
	"math/rand/v2"
	"strings"
	"testing"

	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestImagesReachTheModelAsAProviderTakesThem(t *testing.T) {
	t.Parallel()
	asPNG := func(picture image.Image) []byte {
		var b bytes.Buffer
		st.Must(t, (&png.Encoder{CompressionLevel: png.BestSpeed}).Encode(&b, picture))
		return b.Bytes()
	}
	var photo bytes.Buffer
	st.Must(t, jpeg.Encode(&photo, image.NewGray(image.Rect(0, 0, 4, 3)), nil))
	noise := image.NewNRGBA(image.Rect(0, 0, 1000, 1000))
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise.Pix)
	var data []byte
	s := st.Start(t, st.Config("limits: {repeats: unlimited}"), st.Tools(st.Tool(tool.Spec{Name: "snap", ReadOnly: true}, func(context.Context, *tool.Call) (tool.Output, error) {
		return tool.Output{Text: "Taken.", Content: []tool.Part{{Type: "image", MIMEType: "image/png", Data: data}}}, nil
	})))
	for _, c := range []struct {
		data        []byte
		part, words string
	}{
		{photo.Bytes(), "image/jpeg 4 3", ""},
		{asPNG(image.NewGray(image.Rect(0, 0, 100, 9000))), "image/png 88 8000", "shrunk from 100 by 9000 to 88 by 8000"},
		{asPNG(noise), "image/png 500 500", "shrunk from 1000 by 1000"},
		{[]byte("GIF89a\xff\xff\xff\xff\x00\x00\x00"), "", "left out: it has 65535 by 65535 pixels"},
		{asPNG(noise)[:1000], "", "left out: it is cut off"},
		{[]byte("<svg/>"), "", "left out: it is not a PNG"},
	} {
		data = c.data
		result, got := s.Execute("snap", "{}"), ""
		st.Want(t, result, tool.OK, c.words)
		for _, part := range result.GetContent() {
			config, _, err := image.DecodeConfig(bytes.NewReader(part.GetData()))
			st.Must(t, err)
			got += fmt.Sprint(part.GetMimeType(), " ", config.Width, config.Height)
		}
		st.Equal(t, "the image", got, c.part)
		st.Equal(t, "there is a note", strings.Contains(result.GetText(), "["), c.words != "")
	}
}
