package kubernetes

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sandyard-project/sandyard/internal/guest"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/confighash"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/container"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/sandbox"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	mainContainer = "sandbox"
	// The init container copies the guest from guestSource, in guest_image, to guestPath.
	guestSource = "/usr/local/bin/guest"
	guestFolder = "/.sandyard"
	guestPath   = guestFolder + "/guest"
	// claimFolder is where the init container sees all of the claim.
	claimFolder = "/volume"
	// guestClaim is where the guest does.
	guestClaim = guestFolder + "/volume"

	// Sandboxes are mostly idle, so they reserve little of a node.
	requestMB, requestMilliCPU = 64, 25
	// maxMB keeps a size in bytes from overflowing.
	maxMB = 1 << 40
)

func (p *provider) newClaim(at place, scope wire.Digest) *corev1.PersistentVolumeClaim {
	metadata := p.metadata(at, scope)
	metadata.Annotations[annotationUnused] = "true"
	return &corev1.PersistentVolumeClaim{ObjectMeta: metadata, Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		StorageClassName: unlessEmpty(p.keys.StorageClass),
		Resources:        corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: mebibytes(p.keys.StorageMB)}},
	}}
}

func ownedBy(claim metav1.Object) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: "v1", Kind: "PersistentVolumeClaim", Name: claim.GetName(), UID: claim.GetUID()}}
}

// newPod meets the Pod Security level "restricted". image is the session's own, or empty.
func (p *provider) newPod(at place, scope wire.Digest, image string) *corev1.Pod {
	k := &p.keys
	pod := &corev1.Pod{ObjectMeta: p.metadata(at, scope), Spec: corev1.PodSpec{
		InitContainers: []corev1.Container{p.installer()},
		Containers:     []corev1.Container{p.server(scope, image != "")},
		Volumes:        p.volumes(at),
		Hostname:       "sandbox",
		OS:             &corev1.PodOS{Name: corev1.Linux},
		RestartPolicy:  corev1.RestartPolicyNever,
		// With zero, the API would forget the pod while it still ran.
		TerminationGracePeriodSeconds: new(int64(1)),
		EnableServiceLinks:            new(false),
		ServiceAccountName:            k.ServiceAccount,
		AutomountServiceAccountToken:  new(k.UnsafeMountToken),
		RuntimeClassName:              unlessEmpty(k.RuntimeClass),
		NodeSelector:                  k.NodeSelector,
		SecurityContext: &corev1.PodSecurityContext{
			RunAsNonRoot: new(true), RunAsUser: new(int64(container.UID)), RunAsGroup: new(int64(container.UID)),
			FSGroup: new(int64(container.UID)), FSGroupChangePolicy: new(corev1.FSGroupChangeOnRootMismatch),
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
	}}
	for _, name := range k.PullSecrets {
		pod.Spec.ImagePullSecrets = append(pod.Spec.ImagePullSecrets, corev1.LocalObjectReference{Name: name})
	}
	for _, t := range k.Tolerations {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{
			Key: t.Key, Operator: corev1.TolerationOperator(t.Operator), Value: t.Value, Effect: corev1.TaintEffect(t.Effect), TolerationSeconds: t.Seconds,
		})
	}
	spec, _ := json.Marshal(pod.Spec) // it holds nothing that cannot be encoded
	if len(k.PodLabels)+len(k.PodAnnotations) > 0 {
		spec = fmt.Appendf(spec, "%q %q", k.PodLabels, k.PodAnnotations)
	}
	p.addProfileMetadata(pod)
	pod.Labels[container.LabelConfigHash] = confighash.Of(struct{ Spec []byte }{spec})
	pod.Annotations[annotationRoute] = string(k.Connect)
	moveTempToClaim(&pod.Spec)
	if image != "" { // left out of the hash, which must not change when a tag becomes a digest
		pod.Spec.Containers[0].Image, pod.Annotations[container.KeyImage] = container.Source(p.settings, image), image
	}
	return pod
}

func (p *provider) addProfileMetadata(pod *corev1.Pod) {
	maps.Copy(pod.Labels, p.keys.PodLabels)
	maps.Copy(pod.Annotations, p.keys.PodAnnotations)
}

// moveTempToClaim has /tmp outlast the pod. Like any change that must not replace
// the running pods of an earlier release, it is made after the hash is taken.
func moveTempToClaim(spec *corev1.PodSpec) {
	installer, mounts := &spec.InitContainers[0], spec.Containers[0].VolumeMounts
	installer.Command = append(installer.Command, path.Join(claimFolder, container.TempFolder))
	i := slices.IndexFunc(mounts, func(m corev1.VolumeMount) bool { return m.Name == "tmp" })
	mounts[i].Name, mounts[i].SubPath = "files", container.TempFolder
	spec.Volumes = slices.DeleteFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Name == "tmp" })
}

// allowSnapshots shows the guest all of the claim, and gives it what a snapshot says of jobs. It too comes after the hash.
func (p *provider) allowSnapshots(spec *corev1.PodSpec, ref providers.Ref) {
	installer, server := &spec.InitContainers[0], &spec.Containers[0]
	installer.Command = append(installer.Command, guestClaim)
	server.VolumeMounts = append(server.VolumeMounts, corev1.VolumeMount{Name: "files", MountPath: guestClaim})
	inside := p.inside(ref.Scope, ref.Image != "")
	inside.Volume, inside.Config = guestClaim, container.ImageOf(ref.Base)
	server.Command = append([]string{guestPath}, inside.Args()...)
}

func (p *provider) inside(scope wire.Digest, sessionImage bool) guest.Container {
	way := ways[p.keys.Connect]
	return guest.Container{Network: way.network, Address: way.address, Fleet: p.settings.Fleet, Scope: scope, SessionImage: sessionImage}
}

// installer also makes the claim's folders, which the kubelet would give to root.
func (p *provider) installer() corev1.Container {
	c := p.confined("install", p.keys.GuestImage)
	c.Command = []string{
		guestSource, guest.CommandInstall, guestPath,
		path.Join(claimFolder, container.WorkspaceFolder), path.Join(claimFolder, container.HomeFolder),
	}
	c.VolumeMounts = []corev1.VolumeMount{{Name: "guest", MountPath: guestFolder}, {Name: "files", MountPath: claimFolder}}
	return c
}

func (p *provider) server(scope wire.Digest, sessionImage bool) corev1.Container {
	c := p.confined(mainContainer, p.keys.Image)
	if sessionImage {
		// The node may have the image through someone else's login, so the registry is always asked.
		c.Image, c.ImagePullPolicy, c.WorkingDir = "", corev1.PullAlways, ""
	}
	c.Command = append([]string{guestPath}, p.inside(scope, sessionImage).Args()...)
	c.VolumeMounts = []corev1.VolumeMount{
		{Name: "guest", MountPath: guestFolder, ReadOnly: true},
		{Name: "files", MountPath: wire.Workspace, SubPath: container.WorkspaceFolder},
		{Name: "files", MountPath: container.Home, SubPath: container.HomeFolder},
		{Name: "tmp", MountPath: container.Temp},
		{Name: "shm", MountPath: "/dev/shm"},
	}
	return c
}

func (p *provider) confined(name, image string) corev1.Container {
	return corev1.Container{
		Name: name, Image: image, ImagePullPolicy: corev1.PullPolicy(p.keys.ImagePullPolicy), Resources: p.resources(),
		WorkingDir:               "/", // the image's own may be closed to our user
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
			Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
	}
}

func (p *provider) resources() corev1.ResourceRequirements {
	limits, memoryMB, milliCPU := corev1.ResourceList{}, int64(requestMB), int64(requestMilliCPU)
	if limit := p.settings.Limits.MemoryMB; limit > 0 {
		limits[corev1.ResourceMemory], memoryMB = mebibytes(limit), min(memoryMB, limit)
	}
	if limit := int64(math.Ceil(min(p.settings.Limits.CPU, 1<<20) * 1000)); limit > 0 {
		limits[corev1.ResourceCPU], milliCPU = milliCores(limit), min(milliCPU, limit)
	}
	return corev1.ResourceRequirements{
		Limits:   limits,
		Requests: corev1.ResourceList{corev1.ResourceMemory: mebibytes(memoryMB), corev1.ResourceCPU: milliCores(milliCPU)},
	}
}

func (p *provider) volumes(at place) []corev1.Volume {
	inMemory := func(bytes int64) corev1.VolumeSource {
		return corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory, SizeLimit: resource.NewQuantity(bytes, resource.BinarySI)}}
	}
	shm := sandbox.ShmBytes(p.settings.Limits)
	return []corev1.Volume{
		{Name: "guest", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}},
		{Name: "files", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: at.name}}},
		{Name: "tmp", VolumeSource: inMemory(4 * shm)}, // only for the hash: see moveTempToClaim
		{Name: "shm", VolumeSource: inMemory(shm)},
	}
}

func mebibytes(n int64) resource.Quantity {
	return *resource.NewQuantity(min(n, maxMB)<<20, resource.BinarySI)
}

func milliCores(n int64) resource.Quantity { return *resource.NewMilliQuantity(n, resource.DecimalSI) }

func unlessEmpty(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}
