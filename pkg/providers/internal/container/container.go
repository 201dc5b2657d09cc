// Package container holds what the providers that run the guest inside an image have in common.
package container

import (
	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/internal/guest/volume"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/program"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The sandbox's user and folders, whatever the image says.
const (
	UID  = confine.UID
	Home = confine.Home
	Temp = confine.Temp
)

// The folders of a volume that become wire.Workspace, Home and Temp.
const (
	WorkspaceFolder = volume.Workspace
	HomeFolder      = volume.Home
	TempFolder      = volume.Temp
)

// BaseImage is the one that `make image` builds, and the default.
const BaseImage = "sandyard-base"

// The labels on all that a provider makes.
const (
	// LabelOwner says whose it is: a node's, or where any worker can reach it a fleet's.
	LabelOwner = "sandyard.dev/owner"
	// LabelScope holds the scope, and LabelConfigHash a digest of the settings that compute was made with.
	LabelScope      = "sandyard.dev/scope"
	LabelConfigHash = "sandyard.dev/shape"
)

// Site describes a sandbox of an image. Only the profile can say what an image
// holds, unless it is our own. The image's variables and PATH are the guest's to add.
func Site(settings providers.Settings, image string) program.Site {
	tools := settings.Toolchain
	if image == BaseImage && tools.Runtimes == nil {
		tools.Runtimes = map[string][]string{"python": {"python3"}, "node": {"node"}, "bash": {"bash"}}
	}
	if image == BaseImage && tools.Installers == nil {
		tools.Installers = map[string][]string{
			wire.EcosystemPython: {"pip", "install"}, wire.EcosystemNode: {"npm", "install"},
			wire.EcosystemGo: {"go", "install"}, wire.EcosystemCargo: {"cargo", "install"},
		}
	}
	return program.Site{
		User: confine.User, Home: Home, Temp: Temp, Path: settings.Path, Env: settings.Env,
		Toolchain: program.Toolchain{Toolchain: tools},
	}
}
