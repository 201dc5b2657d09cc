//go:build wasip1

// Command extension is a tool that fetches a URL and counts its words.
// docs/extensions.md shows how it is built, promoted and approved.
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
)

func main() {
	var input struct{ URL, Text string }
	if err := json.NewDecoder(os.Stdin).Decode(&input); err != nil {
		fail(err)
	}
	if input.URL != "" {
		var page struct {
			Status int
			Body   string
		}
		if err := call(httpRequest, map[string]string{"url": input.URL}, &page); err != nil {
			fail(err)
		}
		if input.Text = page.Body; page.Status != 200 {
			fail(fmt.Errorf("the server answered %d", page.Status))
		}
	}
	fmt.Printf("{\"words\":%d}\n", len(strings.Fields(input.Text)))
}

func fail(err error) {
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}
