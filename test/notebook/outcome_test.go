//go:build notebook

package notebook

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"image"
	_ "image/gif"
	_ "image/jpeg"
	_ "image/png"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
)

// An outcome is what a cell showed.
type outcome struct {
	stdout, stderr string
	displays       []display
	errorName      string
}

// A display is one thing, in a form for each MIME type.
type display struct {
	forms   map[string][]byte
	isValue bool
}

func contextOutcome(result *client.Result) outcome {
	o := outcome{stdout: string(result.Stdout), stderr: string(result.Stderr)}
	if result.Exception != nil {
		o.errorName = result.Exception.Name
	}
	for i, form := range result.Outputs {
		if i == 0 || form.Item != result.Outputs[i-1].Item {
			o.displays = append(o.displays, display{forms: map[string][]byte{}, isValue: form.Value})
		}
		o.displays[len(o.displays)-1].forms[form.Mime] = form.Data
	}
	return o
}

// A kernelAnswer is a line from kernel.py.
type kernelAnswer struct {
	Stdout, Stderr, Error string
	Displays              []struct {
		Forms map[string]json.RawMessage
		Value bool
	}
}

func (a kernelAnswer) outcome(t *testing.T) outcome {
	t.Helper()
	o := outcome{stdout: a.Stdout, stderr: a.Stderr, errorName: a.Error}
	for _, shown := range a.Displays {
		forms := map[string][]byte{}
		for mime, raw := range shown.Forms {
			data, err := decodeForm(mime, raw)
			testfleet.Check(t, err)
			forms[mime] = data
		}
		o.displays = append(o.displays, display{forms: forms, isValue: shown.Value})
	}
	return o
}

// decodeForm undoes Jupyter's encoding, in which JSON is itself, a bitmap is base64, and the rest is a string.
func decodeForm(mime string, raw json.RawMessage) ([]byte, error) {
	if isJSON(mime) {
		return raw, nil
	}
	var text string
	if err := json.Unmarshal(raw, &text); err != nil || !isBitmap(mime) {
		return []byte(text), err
	}
	return base64.StdEncoding.DecodeString(text)
}

func isJSON(mime string) bool   { return strings.HasSuffix(mime, "json") }
func isBitmap(mime string) bool { return strings.HasPrefix(mime, "image/") && mime != "image/svg+xml" }

// String holds all that is compared.
func (o outcome) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "stdout: %q\nstderr: %q\nerror: %s\n", steady(o.stdout), steady(o.stderr), o.errorName)
	for _, d := range o.displays {
		fmt.Fprintf(&b, "a display (the cell's value: %t)\n", d.isValue)
		for _, mime := range slices.Sorted(maps.Keys(d.forms)) {
			fmt.Fprintf(&b, "  %s: %s\n", mime, describe(mime, d.forms[mime]))
		}
	}
	return b.String()
}

func describe(mime string, data []byte) string {
	var value any
	if isJSON(mime) && json.Unmarshal(data, &value) == nil {
		return fmt.Sprintf("%#v", value)
	}
	if size, format, err := image.DecodeConfig(bytes.NewReader(data)); err == nil {
		return fmt.Sprintf("a %s of %d by %d, with the digest %.8x", format, size.Width, size.Height, sha256.Sum256(data))
	}
	return fmt.Sprintf("%q", steady(string(data)))
}

// unsteady matches what differs between any two runs.
var unsteady = regexp.MustCompile(strings.Join([]string{
	`0x[0-9a-f]{8,}`,        // an address
	`\d[\d.e+]* [nμm]?s\b`,  // a duration
	`<dc:date>.*</dc:date>`, // when an SVG was drawn
	`\b[mp][0-9a-f]{10}\b`,  // its random ids
}, "|"))

func steady(text string) string { return unsteady.ReplaceAllString(text, "") }
