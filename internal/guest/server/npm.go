package server

import (
	"os"
	"strings"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
)

// linkNpm writes the program that starts npm and npx, and links to it under both names. The links lead through
// /node_modules and back to the root, so they dangle, and no shell finds them, until that leads to installed packages.
func (o *Options) linkNpm(e *stream.Egress) {
	const maxDepth = 16
	starter := e.Path(stream.NpmStarterFile)
	o.writeFile(starter, e.NpmStarter, 0o555, true)
	dir, err := o.makeFolder(e.Path(stream.ProgramFolder), 0o755)
	if err != nil {
		return
	}
	defer dir.close()
	for _, name := range []string{"npm", "npx"} {
		_ = os.Symlink("/node_modules"+strings.Repeat("/..", maxDepth)+starter, dir.join(name)) // an earlier worker has made it
	}
}
