package docs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	link        = regexp.MustCompile(`(?m)\]\(([^)\s]+)[^)]*\)|^\[[^]]+\]: +(\S+)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.+)$`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
)

// links returns the relative ones, each as a path from the repository's root and perhaps #anchor.
func (p page) links() (targets []string) {
	for _, match := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(p.prose, "code"), -1) {
		switch target := match[1] + match[2]; {
		case strings.HasPrefix(target, "#"):
			targets = append(targets, p.path+target)
		case !strings.Contains(target, ":"):
			targets = append(targets, filepath.Join(filepath.Dir(p.path), target))
		}
	}
	return targets
}

// anchors are named as GitHub names them.
func (p page) anchors() (anchors []string) {
	seen := map[string]int{}
	for _, match := range heading.FindAllStringSubmatch(p.prose, -1) {
		anchor := strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-")
		if seen[anchor]++; seen[anchor] > 1 {
			anchor = fmt.Sprint(anchor, "-", seen[anchor]-1)
		}
		anchors = append(anchors, anchor)
	}
	return anchors
}

func checkLinks(t *testing.T, p page) error {
	var faults []error
	for _, target := range p.links() {
		path, anchor, anchored := strings.Cut(target, "#")
		if !exists(path) {
			faults = append(faults, fmt.Errorf("%s links to %s, which does not exist", p.path, path))
		} else if anchored && !slices.Contains(parsePage(path, read(t, path)).anchors(), anchor) {
			faults = append(faults, fmt.Errorf("%s links to %s, which has no such heading", p.path, target))
		}
	}
	return errors.Join(faults...)
}

func exists(path string) bool {
	_, err := os.Stat(filepath.Join(root, path))
	return err == nil && filepath.IsLocal(path)
}

func TestManual_IsReachedFromTheREADME(t *testing.T) {
	t.Parallel()
	reached := []string{"README.md"}
	for i := 0; i < len(reached); i++ {
		for _, target := range parsePage(reached[i], read(t, reached[i])).links() {
			if path, _, _ := strings.Cut(target, "#"); strings.HasSuffix(path, ".md") && exists(path) && !slices.Contains(reached, path) {
				reached = append(reached, path)
			}
		}
	}
	for _, path := range files(t, ".md") {
		if strings.HasPrefix(path, "docs/") && !slices.Contains(reached, path) {
			t.Errorf("no chain of links leads from README.md to %s", path)
		}
	}
}
