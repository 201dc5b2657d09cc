package mcp

import (
	"image"
	"slices"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestShow_GivesOneImageOfEachThingAndCountsWhatIsLost(t *testing.T) {
	t.Parallel()
	dot := image.NewGray(image.Rect(0, 0, 1, 1))
	var o outcome
	o.show([]wire.Display{
		{Item: 0, Mime: "image/png", Data: imageContent(t, dot, "png").Data},
		{Item: 0, Mime: "image/jpeg", Data: imageContent(t, dot, "jpeg").Data},
		{Item: 1, Mime: "application/pdf", Data: []byte("%PDF")},
		{Item: 1, Mime: "application/json", Data: []byte("{}")},
		{Item: 2, Mime: "text/plain", Data: []byte("\x1b[1mmovie\x1b[0m")},
		{Item: 2, Mime: "image/gif", Data: []byte("GIF89a")},
	})
	if want := []output{{"image/png", ""}, {"application/json", "{}"}, {"text/plain", "movie"}}; !slices.Equal(o.Outputs, want) || len(o.images) != 1 {
		t.Errorf("got %v with %d images, want %v", o.Outputs, len(o.images), want)
	}
	if len(o.Notices) != 1 || !strings.HasPrefix(o.Notices[0].Message, "1 outputs") {
		t.Errorf("notices = %v, want one for the GIF", o.Notices)
	}
}
