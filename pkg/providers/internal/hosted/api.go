package hosted

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime/multipart"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/pkg/providers/internal/remote"
)

// HTTP follows no redirect, which would take a key to another host.
var HTTP = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

// tryTimeout bounds one try, the upload of a batch of input included.
const tryTimeout = 3 * time.Minute

// An API is a JSON service behind one secret.
type API struct {
	// Name is the service's, for errors.
	Name, URL string
	// Each call has the header KeyHeader, which holds KeyPrefix and the key, and all of Header.
	Key                  Key
	KeyHeader, KeyPrefix string
	Header               http.Header
}

// BaseURL checks a setting that holds a URL, and returns it with no final slash.
func BaseURL(setting, text string) (string, error) {
	u, err := url.Parse(text)
	if err != nil || u.Host == "" || u.User != nil || u.RawQuery != "" || u.Scheme != "https" && u.Scheme != "http" {
		return "", fmt.Errorf("%s must be an http or https URL, with no user and no query", setting)
	}
	return strings.TrimRight(text, "/"), nil
}

// A Call is one request to an API.
type Call struct {
	Method, Path string
	// In is sent as JSON unless it is a File, and Out is read as JSON. Either may be nil.
	In, Out any
	// Headers, if set, gets those of the reply.
	Headers *http.Header
}

// A File is sent as a multipart form: Fields, and then Content under the name Field.
type File struct {
	Fields      map[string]string
	Field, Name string
	Content     []byte
}

// A StatusError is a service's refusal. One with the status 404 is ErrMissing.
type StatusError struct {
	Status int
	text   string
}

func (e *StatusError) Error() string { return e.text }

// Is makes errors.Is find ErrMissing.
func (e *StatusError) Is(target error) bool {
	return target == ErrMissing && e.Status == http.StatusNotFound
}

// HasStatus reports whether err is a refusal with this status.
func HasStatus(err error, status int) bool {
	refusal, ok := errors.AsType[*StatusError](err)
	return ok && refusal.Status == status
}

// Do makes a call that is safe to repeat.
func (a API) Do(ctx context.Context, call Call) error {
	return remote.Retry(ctx, func() error { return a.Try(ctx, call) })
}

// Try makes a call once.
func (a API) Try(ctx context.Context, call Call) error {
	key, err := a.Key()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, tryTimeout)
	defer cancel()
	body, contentType, err := encode(call.In)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, call.Method, a.URL+call.Path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	maps.Copy(request.Header, a.Header)
	request.Header.Set(a.KeyHeader, a.KeyPrefix+key)
	if contentType != "" {
		request.Header.Set("Content-Type", contentType)
	}
	response, err := HTTP.Do(request)
	if err == nil {
		defer response.Body.Close()
		body, err = io.ReadAll(io.LimitReader(response.Body, remote.MaxPrinted))
	}
	if err != nil {
		return &remote.TransientError{Err: fmt.Errorf("reach %s: %s", a.Name, Redact(err.Error(), key))}
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		return a.refusal(response, body, key)
	}
	if call.Headers != nil {
		*call.Headers = response.Header
	}
	if call.Out != nil && json.Unmarshal(body, call.Out) != nil {
		return fmt.Errorf("%s did not answer %s %s with the JSON of its API", a.Name, call.Method, request.URL.Path)
	}
	return nil
}

func (a API) refusal(response *http.Response, body []byte, key string) error {
	var said struct{ Message string }
	if json.Unmarshal(body, &said) != nil || said.Message == "" {
		said.Message = string(body)
	}
	err := &StatusError{Status: response.StatusCode, text: fmt.Sprintf("%s answered %s %s with %d: %.300q",
		a.Name, response.Request.Method, response.Request.URL.Path, response.StatusCode, Redact(said.Message, key))}
	switch response.StatusCode {
	case http.StatusTooManyRequests:
		return &remote.TransientError{Err: err, Throttled: true, After: retryAfter(response.Header)}
	case http.StatusRequestTimeout, http.StatusInternalServerError, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return &remote.TransientError{Err: err}
	}
	return err
}

// retryAfter returns the longest pause that is asked for, or zero. Daytona adds the limit's name to the header's.
func retryAfter(header http.Header) (longest time.Duration) {
	for name := range header {
		if name == "Retry-After" || strings.HasPrefix(name, "Retry-After-") {
			seconds, _ := strconv.ParseUint(header.Get(name), 10, 16)
			longest = max(longest, time.Duration(seconds)*time.Second)
		}
	}
	return longest
}

// Redact takes a secret out of what a service has said.
func Redact(text, secret string) string {
	if secret == "" {
		return text
	}
	return strings.ReplaceAll(text, secret, "[key]")
}

func encode(in any) (body []byte, contentType string, err error) {
	file, isFile := in.(File)
	if in == nil {
		return nil, "", nil
	} else if !isFile {
		body, err = json.Marshal(in)
		return body, "application/json", err
	}
	buffer := bytes.NewBuffer(make([]byte, 0, len(file.Content)+4096))
	form := multipart.NewWriter(buffer)
	for name, value := range file.Fields {
		_ = form.WriteField(name, value) // a Buffer takes all
	}
	part, _ := form.CreateFormFile(file.Field, file.Name)
	_, _ = part.Write(file.Content)
	err = form.Close()
	return buffer.Bytes(), form.FormDataContentType(), err
}
