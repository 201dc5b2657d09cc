package client

import "testing"

func TestAttachStreams_AGetThatDeletesMakesNoEmptySandbox(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		options  Options
		existing bool
	}{
		{Options{}, false},
		{Options{Delete: true}, true},
		{Options{Delete: true, Force: true}, true},
		{Options{Delete: true, From: "base"}, false},
	} {
		get := Get(".", t.TempDir())
		if _, err := new(Client).attachStreams(&get.request, get, c.options); err != nil || get.request.Existing != c.existing {
			t.Errorf("%+v gives existing %v and error %v, want %v", c.options, get.request.Existing, err, c.existing)
		}
	}
}
