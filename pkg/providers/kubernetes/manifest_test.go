package kubernetes

import (
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/container"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The hashes are those of release 5cc10b6. Another would replace every running pod.
func TestNewPod_HasTheHashOfTheLastRelease(t *testing.T) {
	t.Parallel()
	for want, p := range map[string]*provider{
		"26184c490598563649af4e9f02d7641f": {keys: keys{Image: "base", GuestImage: "worker", Connect: routePortForward}},
		"d852eb240904bc692d6c79c800f4ef78": {
			settings: providers.Settings{Fleet: wire.PublicKey{1}, Limits: providers.Limits{MemoryMB: 128, CPU: 0.5}},
			keys: keys{
				Image: "base", GuestImage: "worker", ImagePullPolicy: "Never", PullSecrets: []string{"secret"}, Connect: routeExec,
				RuntimeClass: "gvisor", NodeSelector: map[string]string{"a": "b"}, ServiceAccount: "jobs", UnsafeMountToken: true,
				Tolerations: []toleration{{Key: "k", Operator: "Equal", Value: "v", Effect: "NoExecute", Seconds: new(int64(5))}},
			},
		},
	} {
		if got := p.newPod(place{"sandboxes", "name"}, wire.Digest{2}, "").Labels[container.LabelConfigHash]; got != want {
			t.Errorf("the hash with %+v is %s, want %s", p.keys, got, want)
		}
	}
}
