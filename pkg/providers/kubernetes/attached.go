package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/exec"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/attached"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var attachTo = regexp.MustCompile(`^(?:([a-z0-9][-a-z0-9]*)/)?([a-z0-9][-.a-z0-9]*)(?::([a-z0-9][-a-z0-9]*))?$`)

// A foreignPod is the attached.Environment of someone else's pod.
type foreignPod struct {
	cluster *cluster
	at      place
	// container is empty for the pod's default one.
	container string
}

// An attachedProvider adds providers.Impersonator to what the attached package gives.
type attachedProvider struct {
	providers.Provider
	pod *foreignPod
}

func newAttached(c *cluster, settings providers.Settings) (providers.Provider, error) {
	parts := attachTo.FindStringSubmatch(settings.AttachTo)
	if parts == nil {
		return nil, fmt.Errorf("attach_to is %.80q; write [namespace/]pod[:container]", settings.AttachTo)
	}
	pod := &foreignPod{cluster: c, at: place{cmp.Or(parts[1], c.namespace), parts[2]}, container: parts[3]}
	return attachedProvider{attached.New(settings, pod, true), pod}, nil
}

func (p attachedProvider) Authorize(ctx context.Context, ref providers.Ref, _ wire.Op) error {
	return p.pod.cluster.authorize(ctx, ref.As, p.pod.at, right{"create", pods, "exec"})
}

// Check goes as the worker, so that a user needs no right but to exec.
func (f *foreignPod) Check(ctx context.Context, _ *providers.Identity) error {
	_, err := f.runningContainer(ctx)
	return err
}

func (f *foreignPod) runningContainer(ctx context.Context) (string, error) {
	pod, err := get[corev1.Pod](ctx, f.cluster, pods, f.at)
	if err != nil {
		return "", f.cluster.explain("look for the attached pod", err)
	}
	if pod == nil {
		return "", wire.Errorf(wire.CodeProviderUnavailable, "the attached pod %s does not exist", f.at)
	}
	name := cmp.Or(f.container, pod.Annotations["kubectl.kubernetes.io/default-container"], pod.Spec.Containers[0].Name)
	if stateOf(pod, name).Running == nil {
		return "", wire.Errorf(wire.CodeProviderUnavailable, "the attached pod %s is %s, and has no running container %q", f.at, pod.Status.Phase, name)
	}
	return name, nil
}

func (f *foreignPod) Exec(ctx context.Context, as *providers.Identity, command attached.Command) (int, error) {
	asUser, err := f.cluster.as(as)
	if err != nil {
		return 0, err
	}
	container, err := f.runningContainer(ctx)
	if err != nil {
		return 0, err
	}
	err = asUser.exec(ctx, f.at, container, command.Argv, remotecommand.StreamOptions{Stdin: command.Stdin, Stdout: command.Stdout, Stderr: command.Stderr})
	if exit, ok := errors.AsType[exec.CodeExitError](err); ok {
		return exit.Code, nil
	}
	switch {
	case err == nil:
		return 0, nil
	case says(err, "OCI runtime exec failed"): // containerd's word for a program that cannot be started
		fmt.Fprintln(command.Stderr, err)
		if says(err, "permission denied") {
			return 126, nil
		}
		return 127, nil
	case isStreamRefused(err):
		return 0, asUser.explain("exec in the attached pod", err)
	}
	return 0, err
}
