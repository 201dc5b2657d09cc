package mcp

import (
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const maxOutputs = 64

// An output is one form of something that code showed.
type output struct {
	Mime string `json:"mime"`
	Text string `json:"text,omitempty" jsonschema:"Absent for an image, which comes as image content."`
}

// show takes in as many of a cell's displays as suit a model. The value has room of its own.
func (o *outcome) show(displays []wire.Display) {
	room, left := maxShownBytes, 0
	// By item: whether it has an image, whether it has more than plain text, and how many of its forms suit no model.
	pictured, rich, unsuited := map[int]bool{}, map[int]bool{}, map[int]int{}
	for _, d := range displays {
		if d.Mime == "text/plain" {
			d.Data = display.Screen(d.Data)
		}
		isText := strings.HasPrefix(d.Mime, "text/") || strings.HasSuffix(d.Mime, "json") || d.Mime == "image/svg+xml"
		switch {
		case d.Value && d.Mime == "text/plain":
			o.Value = cut(d.Data, maxDisplayBytes)
		case !isText && (pictured[d.Item] || imageType(d.Data) != d.Mime):
			unsuited[d.Item]++
		case len(o.Outputs) == maxOutputs:
			left++
		case isText && min(len(d.Data), maxDisplayBytes) <= room:
			room -= min(len(d.Data), maxDisplayBytes)
			o.Outputs = append(o.Outputs, output{Mime: d.Mime, Text: cut(d.Data, maxDisplayBytes)})
			rich[d.Item] = rich[d.Item] || d.Mime != "text/plain"
		case !isText && len(o.images) < maxImages:
			o.images = append(o.images, &sdk.ImageContent{MIMEType: d.Mime, Data: d.Data})
			o.Outputs = append(o.Outputs, output{Mime: d.Mime})
			pictured[d.Item], rich[d.Item] = true, true
		default:
			left++
		}
	}
	for item, forms := range unsuited {
		if !rich[item] {
			left += forms
		}
	}
	if left > 0 {
		o.notice(noticeOutputsCut, "%d outputs were left out: a call shows %d KiB of text, and %d valid PNG or JPEG images of up to %d MiB and %d million pixels; show fewer or smaller ones",
			left, maxShownBytes>>10, maxImages, maxImageBytes>>20, maxImagePixels/1_000_000)
	}
}
