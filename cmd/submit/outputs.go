package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const plainText = "text/plain"

var endingByMime = map[string]string{
	"image/png": ".png", "image/jpeg": ".jpg", "image/svg+xml": ".svg", "text/html": ".html", "text/markdown": ".md", "text/latex": ".tex", plainText: ".txt",
	"image/gif": ".gif", "image/webp": ".webp", "text/csv": ".csv", "application/pdf": ".pdf", "application/json": ".json", "application/javascript": ".js",
}

// saveOutputs writes each to a file that is not there yet, so that one folder can serve many cells.
func saveOutputs(dir string, outputs []wire.Display) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	number := 0
	for i, output := range outputs {
		if i == 0 || output.Item != outputs[i-1].Item {
			number++
		}
		for {
			path := filepath.Join(dir, fmt.Sprintf("output-%d%s", number, cmp.Or(endingByMime[output.Mime], ".bin")))
			file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o644)
			if os.IsExist(err) {
				number++
				continue
			}
			if err == nil {
				_, err = file.Write(output.Data)
				err = cmp.Or(err, file.Close())
			}
			if err != nil {
				return err
			}
			say("wrote " + path)
			break
		}
	}
	return nil
}

// printOutputs prints their text, as an interactive Python would.
func (a *app) printOutputs(r *client.Result) {
	others := 0
	for _, output := range r.Outputs {
		if output.Mime == plainText {
			fmt.Fprintf(streams.stdout, "%s\n", output.Data)
		} else {
			others++
		}
	}
	if others > 0 && a.outDir == "" {
		say(fmt.Sprintf("figures or tables not shown: %d; save them with: submit result --out-dir DIR %s", others, r.Task))
	}
}
