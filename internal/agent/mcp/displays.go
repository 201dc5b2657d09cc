package mcp

import (
	"bytes"
	"image"
	_ "image/jpeg" // for DecodeConfig
	_ "image/png"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	maxOutputs = 64
	// maxImageSide is the most pixels that models' APIs take. They refuse a whole conversation for one bad image.
	maxImageSide = 8000
)

// An output is one form of something that code showed.
type output struct {
	Mime string `json:"mime"`
	Text string `json:"text,omitempty" jsonschema:"Absent for an image, which comes as image content."`
}

// show takes in as many of a cell's displays as suit a model. The value has room of its own.
func (o *outcome) show(displays []wire.Display) {
	room, left := maxShownBytes, 0
	for _, d := range displays {
		isText := strings.HasPrefix(d.Mime, "text/") || d.Mime == "image/svg+xml"
		switch {
		case d.Value && d.Mime == "text/plain":
			o.Value = cut(d.Data, maxDisplayBytes)
		case len(o.Outputs) == maxOutputs:
			left++
		case isText && min(len(d.Data), maxDisplayBytes) <= room:
			room -= min(len(d.Data), maxDisplayBytes)
			o.Outputs = append(o.Outputs, output{Mime: d.Mime, Text: cut(d.Data, maxDisplayBytes)})
		case len(o.images) < maxImages && imageType(d.Data) == d.Mime:
			o.images = append(o.images, &sdk.ImageContent{MIMEType: d.Mime, Data: d.Data})
			o.Outputs = append(o.Outputs, output{Mime: d.Mime})
		default:
			left++
		}
	}
	if left > 0 {
		o.notice(noticeOutputsCut, "%d outputs were left out: a call shows %d KiB of text, and %d valid PNG or JPEG images of up to %d MiB and %d pixels a side; show fewer or smaller ones",
			left, maxShownBytes>>10, maxImages, maxImageBytes>>20, maxImageSide)
	}
}

// imageType returns the type of an image that a model can be shown, or "".
func imageType(data []byte) string {
	config, format, err := image.DecodeConfig(bytes.NewReader(data))
	if err != nil || len(data) > maxImageBytes || max(config.Width, config.Height) > maxImageSide {
		return ""
	}
	return "image/" + format
}
