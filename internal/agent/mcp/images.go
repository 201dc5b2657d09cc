package mcp

import (
	"bytes"
	"cmp"
	"fmt"
	"image"
	"image/jpeg"
	"image/png"
	"math"
	"slices"
	"sync"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/image/draw"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const noticeImageScaled wire.NoticeCode = "image_scaled"

// What is sent. A model's API refuses the whole conversation for one image that is too large or broken.
const (
	maxSentSide  = 2000
	maxSentBytes = 3 << 20 // in base64, under the 5 MB that those APIs take
	// maxSentTotal keeps a result under the 10 MiB at which the official TypeScript client hangs up.
	maxSentTotal = 5 << 20
)

// What is decoded. A small file can claim any number of pixels, and each scan of a JPEG passes over them all.
const (
	maxImageBytes  = 16 << 20
	maxImagePixels = 32_000_000
	maxJPEGScans   = 100
)

// decoding lets one image at a time take up memory, however many calls there are.
var decoding sync.Mutex

// imageType returns the type of an image that is safe to decode, or "".
func imageType(data []byte) string {
	const startOfScan = "\xff\xda"
	config, format, err := image.DecodeConfig(bytes.NewReader(data))
	switch {
	case err != nil, len(data) > maxImageBytes, config.Width <= 0, config.Height <= 0, config.Height > maxImagePixels/config.Width:
	case format == "png", format == "jpeg" && bytes.Count(data, []byte(startOfScan)) <= maxJPEGScans:
		return "image/" + format
	}
	return ""
}

func isImage(content sdk.Content) bool {
	_, is := content.(*sdk.ImageContent)
	return is
}

// fitImages scales down those of a result's images that are too large, and drops those that are broken.
func fitImages(result *sdk.CallToolResult) (notices []wire.Notice) {
	var images []*sdk.ImageContent
	for _, content := range result.Content {
		if img, ok := content.(*sdk.ImageContent); ok {
			images = append(images, img)
		}
	}
	// Each gets an equal share of the room, and what the small ones leave goes to the large.
	bySize := slices.SortedStableFunc(slices.Values(images), func(a, b *sdk.ImageContent) int { return cmp.Compare(len(a.Data), len(b.Data)) })
	room := maxSentTotal
	for i, img := range bySize {
		number := slices.Index(images, img) + 1
		from, to, err := fitImage(img, min(maxSentBytes, room/(len(bySize)-i)))
		if err != nil {
			result.Content = slices.DeleteFunc(result.Content, func(content sdk.Content) bool { return content == img })
			notices = append(notices, wire.Notice{Code: noticeOutputsCut, Message: fmt.Sprintf("image %d was left out, since it cannot be read: %v", number, err)})
			continue
		}
		room -= len(img.Data)
		if to != from {
			notices = append(notices, wire.Notice{Code: noticeImageScaled, Message: fmt.Sprintf(
				"image %d was scaled from %d by %d pixels to %d by %d; to see a detail, show only that part", number, from.X, from.Y, to.X, to.Y)})
		}
	}
	return notices
}

// fitImage keeps an image's format and proportions, and returns its size before and after. One that fits is not changed.
func fitImage(img *sdk.ImageContent, maxBytes int) (from, to image.Point, err error) {
	if imageType(img.Data) == "" {
		return from, to, image.ErrFormat
	}
	decoding.Lock()
	defer decoding.Unlock()
	original, format, err := image.Decode(bytes.NewReader(img.Data))
	if err != nil {
		return from, to, err
	}
	from = original.Bounds().Size()
	factor := min(1, maxSentSide/float64(max(from.X, from.Y)))
	to = from
	for len(img.Data) > maxBytes || max(to.X, to.Y) > maxSentSide {
		if len(img.Data) > maxBytes {
			const margin = 0.9
			now := float64(max(to.X, to.Y)) / float64(max(from.X, from.Y))
			factor = min(factor, margin*now*math.Sqrt(float64(maxBytes)/float64(len(img.Data))))
		}
		to = image.Pt(max(1, int(math.Round(float64(from.X)*factor))), max(1, int(math.Round(float64(from.Y)*factor))))
		img.Data, err = encodeImage(shrink(original, to), format)
		if err != nil {
			break
		}
	}
	return from, to, err
}

// shrink at most halves an image at each step. So every pixel counts, and a thin line
// stays, without the hundreds of megabytes that the library's wider filters take.
func shrink(img image.Image, to image.Point) image.Image {
	for size := img.Bounds().Size(); size != to; {
		size = image.Pt(max(to.X, (size.X+1)/2), max(to.Y, (size.Y+1)/2))
		smaller := image.NewRGBA(image.Rectangle{Max: size})
		draw.ApproxBiLinear.Scale(smaller, smaller.Rect, img, img.Bounds(), draw.Src, nil)
		img = smaller
	}
	return img
}

func encodeImage(img image.Image, format string) (_ []byte, err error) {
	var encoded bytes.Buffer
	if format == "jpeg" {
		err = jpeg.Encode(&encoded, img, &jpeg.Options{Quality: 85})
	} else {
		err = png.Encode(&encoded, img)
	}
	return encoded.Bytes(), err
}
