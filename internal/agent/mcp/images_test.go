package mcp

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"image"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

func imageContent(t *testing.T, img image.Image, format string) *sdk.ImageContent {
	t.Helper()
	data, err := encodeImage(img, format)
	if err != nil {
		t.Fatal(err)
	}
	return &sdk.ImageContent{MIMEType: "image/" + format, Data: data}
}

func decodeContent(t *testing.T, content *sdk.ImageContent) image.Image {
	t.Helper()
	img, format, err := image.Decode(bytes.NewReader(content.Data))
	if err != nil || "image/"+format != content.MIMEType {
		t.Fatalf("got %s, %v; want %s", format, err, content.MIMEType)
	}
	return img
}

func TestFitImages_ScalesALongSideAndKeepsThinLines(t *testing.T) {
	t.Parallel()
	for _, format := range []string{"png", "jpeg"} {
		wide := image.NewGray(image.Rect(0, 0, 16000, 8))
		for y := range 8 {
			wide.Pix[wide.PixOffset(800, y)] = 255
		}
		content := imageContent(t, wide, format)
		notices := fitImages(&sdk.CallToolResult{Content: []sdk.Content{content}})
		if len(notices) != 1 || !strings.Contains(notices[0].Message, "16000 by 8 pixels to 2000 by 1") {
			t.Errorf("%s: notices = %v", format, notices)
		}
		img := decodeContent(t, content)
		if line, _, _, _ := img.At(100, 0).RGBA(); img.Bounds().Size() != image.Pt(2000, 1) || line < 0x1000 {
			t.Errorf("%s: got %v and a line of brightness %#x, want 2000 by 1 and an eighth of white", format, img.Bounds(), line)
		}
	}
}

func TestFitImage_ScalesUntilTheBytesFit(t *testing.T) {
	t.Parallel()
	noise := image.NewGray(image.Rect(0, 0, 200, 100))
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise.Pix)
	content := imageContent(t, noise, "png")
	_, to, err := fitImage(content, 5000)
	if err != nil || len(content.Data) > 5000 || to.X < 40 || to.X/2-to.Y > 1 || decodeContent(t, content).Bounds().Size() != to {
		t.Errorf("got %v in %d bytes, %v; want the same proportions in 5000", to, len(content.Data), err)
	}
}

func TestFitImages_SharesTheRoomOfOneResult(t *testing.T) {
	t.Parallel()
	small := imageContent(t, image.NewGray(image.Rect(0, 0, 100, 100)), "png")
	asItWas := slices.Clone(small.Data)
	result := &sdk.CallToolResult{Content: []sdk.Content{small}}
	for range 3 { // a decoder ignores what follows an image
		result.Content = append(result.Content, &sdk.ImageContent{MIMEType: "image/png", Data: slices.Concat(asItWas, make([]byte, 2_700_000))})
	}
	fitImages(result)
	total := 0
	for _, content := range result.Content {
		decodeContent(t, content.(*sdk.ImageContent))
		total += len(content.(*sdk.ImageContent).Data)
	}
	if len(result.Content) != 4 || total > maxSentTotal || !bytes.Equal(small.Data, asItWas) {
		t.Errorf("got %d images in %d bytes, want 4 that fit, and the small one unchanged", len(result.Content), total)
	}
}

func TestFitImages_DropsBombsAndBrokenImages(t *testing.T) {
	t.Parallel()
	tiny := image.NewGray(image.Rect(0, 0, 8, 8))
	whole := imageContent(t, tiny, "png").Data
	bomb := slices.Clone(whole)
	binary.BigEndian.PutUint32(bomb[16:], 60_000)
	binary.BigEndian.PutUint32(bomb[20:], 60_000)
	binary.BigEndian.PutUint32(bomb[29:], crc32.ChecksumIEEE(bomb[12:29]))
	scans := []byte(string(imageContent(t, tiny, "jpeg").Data) + strings.Repeat("\xff\xda", maxJPEGScans))
	if config, _, err := image.DecodeConfig(bytes.NewReader(bomb)); err != nil || config.Width != 60_000 {
		t.Fatalf("the bomb's header = %v, %v", config, err)
	}
	if imageType(bomb) != "" || imageType(scans) != "" {
		t.Error("a bomb counts as safe to decode")
	}
	for _, data := range [][]byte{bomb, scans, whole[:len(whole)-20]} {
		result := &sdk.CallToolResult{Content: []sdk.Content{&sdk.ImageContent{Data: data}}}
		if notices := fitImages(result); len(result.Content) != 0 || len(notices) != 1 || notices[0].Code != noticeOutputsCut {
			t.Errorf("got %d images and %v, want none and a notice", len(result.Content), notices)
		}
	}
}
