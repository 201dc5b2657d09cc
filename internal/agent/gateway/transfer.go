package gateway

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
	"time"

	"github.com/sandyard-project/sandyard/internal/common/e2bapi"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func (g *gateway) routeTransfers() {
	g.inside("GET /files", download)
	g.inside("POST /files", upload)
}

func download(w http.ResponseWriter, r *http.Request, s *sandbox) error {
	if err := onlyParameters(r, "path", "username"); err != nil {
		return err
	}
	began := false
	out := &stream[[]byte]{interval: time.Hour, write: func(p *[]byte) error {
		began = true
		_, err := w.Write(*p)
		return err
	}}
	o := s.in()
	o.Stdout = sink(out.send)
	w.Header().Set("Content-Type", "application/octet-stream")
	task, _, err := s.client.Start(r.Context(), errand("read", e2bapi.FileRequest{Path: r.URL.Query().Get("path")}), o)
	if err != nil {
		return err
	}
	err = errandFailure(task.Wait(r.Context()))
	if out.close(); r.Context().Err() != nil {
		abandon(r.Context(), task)
	}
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
		file, err := s.write(r.Context(), path, body)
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
		file, err := s.write(r.Context(), cmp.Or(path, disposition["filename"]), part)
		if err != nil {
			return err
		}
		files = append(files, file)
	}
}

// write takes all of the content first, so that a slow or broken upload holds no turn and changes nothing.
func (s *sandbox) write(ctx context.Context, path string, content io.Reader) (file e2bapi.Uploaded, err error) {
	content = http.MaxBytesReader(nil, io.NopCloser(content), wire.MaxFileBytes)
	var head bytes.Buffer
	o := s.in()
	o.Stdin = &head
	size, err := head.ReadFrom(io.LimitReader(content, wire.MaxInlineBytes))
	if err != nil {
		return file, err
	}
	if size == wire.MaxInlineBytes {
		spool, err := os.CreateTemp("", "sandyard-upload-")
		if err != nil {
			return file, err
		}
		defer spool.Close()
		_ = os.Remove(spool.Name()) // it lasts while it is open
		if size, err = io.Copy(spool, io.MultiReader(&head, content)); err != nil {
			return file, err
		}
		o.Stdin = io.NewSectionReader(spool, 0, size)
	}
	err = s.askWith(ctx, o, "write", struct {
		Path string `json:"path,omitempty"`
		Size int64  `json:"size"`
	}{path, size}, &file)
	return file, err
}
