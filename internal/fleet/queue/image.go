package queue

import (
	"fmt"
	"strings"
)

// A sandbox's image is written into its record's Type. A worker below protocol 9 erases the fields that it does not know, and would
// run the session's next request on its host's programs. But it keeps Type as it is, and runs nothing in a type that it lacks.

// An Image is what a sandbox was made from. The zero Image is none.
type Image struct {
	// Named is the normalised reference that was asked for, and Pinned has the digest that it stood for then.
	Named, Pinned string
	// Chosen says that a request named it, and not the profile.
	Chosen bool
}

const chosenBySession, chosenByProfile = "session's", "profile's"

// SetType records the type of the sandbox's provider, and its image. Its Base stays.
func (s *SandboxRecord) SetType(provider string, image Image) {
	defer s.SetBase(s.Base())
	s.Type = provider
	if image.Pinned == "" {
		return
	}
	whose := chosenByProfile
	if image.Chosen {
		whose = chosenBySession
	}
	s.Type += fmt.Sprintf(" (%s image %s at %s)", whose, image.Named, image.Pinned)
}

// Provider returns the type of the sandbox's provider.
func (s *SandboxRecord) Provider() string {
	provider, _ := s.splitType()
	return provider
}

// Image returns what the sandbox was made from. s may be nil.
func (s *SandboxRecord) Image() Image {
	if s == nil {
		return Image{}
	}
	_, image := s.splitType()
	return image
}

// splitType leaves whole a Type that it cannot read, which is then no provider's.
func (s *SandboxRecord) splitType() (provider string, image Image) {
	kind, _ := s.splitBase()
	provider, rest, _ := strings.Cut(kind, " (")
	words := strings.Fields(strings.TrimSuffix(rest, ")"))
	if len(words) != 5 || words[1] != "image" || words[3] != "at" {
		return kind, Image{}
	}
	return provider, Image{Named: words[2], Pinned: words[4], Chosen: words[0] != chosenByProfile}
}
