package registry

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"golang.org/x/net/html"
)

// hashNames are those that installers know, in the order that we prefer them.
var hashNames = []string{"sha256", "sha512", "sha384", "sha224", "sha1", "md5"}

func isHashName(name string) bool { return slices.Contains(hashNames, name) }

// readHTML reads the links of a PEP 503 page.
func (p *project) readHTML(doc document) error {
	const maxTokenBytes = 1 << 20
	tokens := html.NewTokenizer(doc.body)
	tokens.SetMaxBuf(maxTokenBytes)
	base := doc.url
	for len(p.files) <= maxEntries {
		switch kind := tokens.Next(); {
		case kind == html.ErrorToken && errors.Is(tokens.Err(), io.EOF):
			return nil
		case kind == html.ErrorToken:
			return unusable("%v", tokens.Err())
		case kind != html.StartTagToken && kind != html.SelfClosingTagToken, len(tokens.Raw()) > maxLinkBytes:
			continue
		}
		switch tag := tokens.Token(); tag.Data {
		case "a":
			p.add(base, linkOf(tag))
		case "base":
			if u := resolve(doc.url, linkOf(tag).URL); u != nil {
				base = u
			}
		}
	}
	return errTooManyEntries
}

// list reads the root, which links to each project.
func (py python) list(q query, limit int) (pages []page, err error) {
	doc, err := q.fetch(q.root, "text/html", maxValueBytes)
	if err != nil {
		return nil, err
	}
	for tokens := html.NewTokenizer(doc.body); len(pages) < limit && tokens.Next() != html.ErrorToken; {
		if tag := tokens.Token(); tag.Data == "a" {
			if p, ok := py.page(path.Base(linkOf(tag).URL)); ok {
				pages = append(pages, p)
			}
		}
	}
	return pages, nil
}

func linkOf(tag html.Token) link {
	var l link
	for _, attribute := range tag.Attr {
		switch value := attribute.Val; attribute.Key {
		case "href":
			l.URL = value
		case "data-requires-python":
			l.RequiresPython = value
		case "data-upload-time":
			l.UploadTime = value
		case "data-yanked":
			l.Yanked = []byte("true")
			if value != "" {
				l.Yanked = encodeString(value)
			}
		case "data-core-metadata", "data-dist-info-metadata":
			if algorithm, digest, ok := strings.Cut(value, "="); ok {
				l.Metadata = object{algorithm: encodeString(digest)}.encode()
			} else if value == "true" {
				l.Metadata = []byte(value)
			}
		}
	}
	return l
}

func renderHTML(w io.Writer, links []link) {
	fmt.Fprint(w, "<!DOCTYPE html>\n<html><body>\n")
	attribute := func(name, value string) {
		if value != "" {
			fmt.Fprintf(w, ` %s="%s"`, name, html.EscapeString(value))
		}
	}
	for _, l := range links {
		fmt.Fprint(w, "<a")
		if hash := bestHash(l.Hashes); hash != "" {
			l.URL += "#" + hash
		}
		attribute("href", l.URL)
		attribute("data-requires-python", l.RequiresPython)
		attribute("data-upload-time", l.UploadTime)
		attribute("data-core-metadata", metadataAttribute(l.Metadata))
		attribute("data-yanked", parseString(l.Yanked))
		if string(l.Yanked) == "true" {
			fmt.Fprint(w, ` data-yanked=""`)
		}
		fmt.Fprintf(w, ">%s</a><br>\n", html.EscapeString(l.Filename))
	}
	fmt.Fprint(w, "</body></html>\n")
}

// bestHash returns NAME=DIGEST, or nothing.
func bestHash(hashes map[string]string) string {
	for _, name := range hashNames {
		if digest := hashes[name]; digest != "" {
			return name + "=" + digest
		}
	}
	return ""
}

func metadataAttribute(metadata json.RawMessage) string {
	var hashes map[string]string
	if json.Unmarshal(metadata, &hashes) == nil && bestHash(hashes) != "" {
		return bestHash(hashes)
	}
	if hashes != nil || string(metadata) == "true" {
		return "true"
	}
	return ""
}
