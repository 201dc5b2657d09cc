package e2b

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"os"
	"strings"

	"github.com/sandyard-project/sandyard/internal/common/e2bapi"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func (g *router) routeTransfers() {
	g.withToken("GET /files", download)
	g.withToken("POST /files", upload)
}

func download(w http.ResponseWriter, r *http.Request, s *sandbox) error {
	if err := onlyParameters(r, "path", "username"); err != nil {
		return err
	}
	path := r.URL.Query().Get("path")
	switch entry, err := stat(r.Context(), s, path); {
	case err != nil:
		return err
	case entry.Type == typeFolder:
		return failure(http.StatusBadRequest, "%.200q is a folder", path)
	}
	began := false
	w.Header().Set("Content-Type", "application/octet-stream")
	_, err := s.onFiles(r.Context(), client.ReadFile(path), sink(func(p []byte) error {
		began = true
		_, err := w.Write(p)
		return err
	}))
	if err != nil && began {
		panic(http.ErrAbortHandler) // so that part of a file does not pass for all of it
	}
	return err
}

func upload(w http.ResponseWriter, r *http.Request, s *sandbox) error {
	if err := onlyParameters(r, "path", "username"); err != nil {
		return err
	}
	for name := range r.Header {
		if strings.HasPrefix(name, "X-Metadata-") {
			return unsupported("file metadata")
		}
	}
	body, path := r.Body, r.URL.Query().Get("path")
	switch encoding := r.Header.Get("Content-Encoding"); encoding {
	case "", "identity":
	case "gzip":
		plain, err := gzip.NewReader(body)
		if err != nil {
			return failure(http.StatusBadRequest, "the body is not gzip: %v", err)
		}
		body = http.MaxBytesReader(w, plain, maxUploadBytes)
	default:
		return unsupported("any Content-Encoding but gzip")
	}

	kind, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if kind != "multipart/form-data" {
		file, err := writeFile(r.Context(), s, path, body)
		if err != nil {
			return err
		}
		return reply(w, http.StatusOK, []e2bapi.Uploaded{file})
	}
	files := []e2bapi.Uploaded{}
	for parts := multipart.NewReader(body, parameters["boundary"]); ; {
		part, err := parts.NextRawPart()
		if err == io.EOF { //nolint:errorlint // a wrapped one means that the body was cut short
			return reply(w, http.StatusOK, files)
		} else if err != nil {
			return failure(http.StatusBadRequest, "the form is malformed: %.200s", err.Error())
		}
		_, disposition, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition")) // FileName would drop the folders
		file, err := writeFile(r.Context(), s, cmp.Or(path, disposition["filename"]), part)
		if err != nil {
			return err
		}
		files = append(files, file)
	}
}

// writeFile takes all of the content first, so that a slow or broken upload holds no turn and changes nothing.
func writeFile(ctx context.Context, s *sandbox, path string, content io.Reader) (file e2bapi.Uploaded, err error) {
	content = http.MaxBytesReader(nil, io.NopCloser(content), wire.MaxFileBytes)
	head, err := io.ReadAll(io.LimitReader(content, wire.MaxInlineBytes))
	if err != nil {
		return file, err
	}
	write := client.WriteFile(path, head, 0)
	if len(head) == wire.MaxInlineBytes {
		spool, err := os.CreateTemp("", "sandyard-upload-")
		if err != nil {
			return file, err
		}
		defer spool.Close()
		_ = os.Remove(spool.Name()) // it lasts while it is open
		size, err := io.Copy(spool, io.MultiReader(bytes.NewReader(head), content))
		if err != nil {
			return file, err
		}
		write = client.WriteFrom(path, io.NewSectionReader(spool, 0, size), 0)
	}
	_, err = s.onFiles(ctx, write, nil)
	entry := entryOf(path, wire.FileEntry{})
	if err == nil && strings.HasPrefix(path, "~") { // only the sandbox knows its home
		entry, err = stat(ctx, s, path)
	}
	return e2bapi.Uploaded{Name: entry.Name, Path: entry.Path, Type: "file"}, err
}
