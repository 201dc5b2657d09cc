package kubernetes

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/sandyard-project/sandyard/internal/guest/client"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/container"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/sandbox"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// annotationTrees holds hashes of a claim's last snapshots. Jobs can write all of a claim, so only this
// shows that the layers which its index names are its own, and only container.KeySerial that it has been filled.
const annotationTrees = "sandyard.dev/trees"

func hashOf(tree wire.Tree) string { return wire.SHA256(sha256.Sum256(wire.Marshal(tree))).String() }

// Capture implements providers.Snapshotter.
func (p *provider) Capture(ctx context.Context, ref providers.Ref, store providers.LayerWriter) (captured providers.Captured, err error) {
	at := p.locate(ref)
	pod, err := get[corev1.Pod](ctx, p.cluster, pods, at)
	if err != nil {
		return captured, p.cluster.explain("look for the pod", err)
	}
	if ref.Base != nil && ref.Image != "" {
		captured.Config = ref.Base.Config
	}
	err = container.WithGuest(ctx, p, ref, providers.Listing{Handle: at.handle(), Running: isRunning(pod)}, func(guest *client.Client) error {
		claim, err := get[corev1.PersistentVolumeClaim](ctx, p.cluster, claims, at)
		if claim == nil || err != nil {
			return errors.Join(errors.New("the sandbox's claim was not found"), err)
		}
		return withVolume(ctx, guest, func(v *client.Volume) (err error) {
			capture := container.Capture{Guest: guest, Volume: v, Store: store, Limit: container.LayerLimit(p.keys.StorageMB)}
			capture.Owns = func(tree wire.Tree) bool {
				return strings.Contains(claim.Annotations[annotationTrees], hashOf(tree)) || ref.Base != nil && hashOf(tree) == hashOf(ref.Base.Tree)
			}
			var builtOn wire.Tree
			if captured.Tree, builtOn, err = capture.Run(ctx); err != nil {
				return err
			}
			owned := hashOf(captured.Tree) + " " + hashOf(builtOn)
			return p.cluster.explain("note the snapshot on the claim", p.cluster.annotate(ctx, claims, claim, annotationTrees, &owned))
		})
	})
	return captured, err
}

// withVolume ends the guest's connection if ctx ends first.
func withVolume(ctx context.Context, guest *client.Client, do func(*client.Volume) error) error {
	defer context.AfterFunc(ctx, func() { _ = guest.Close() })()
	conn, err := guest.OpenVolume()
	if errors.Is(err, errors.ErrUnsupported) {
		return wire.Errorf(wire.CodeCapabilityUnsupported, "the sandbox's guest is too old for snapshots; "+
			"pause the session, which ends its processes, and try again once the profile's guest_image is the worker's own version")
	} else if err != nil {
		return err
	}
	defer conn.Close()
	v, err := client.NewVolume(conn)
	if err != nil {
		return err
	}
	return do(v)
}

// needsFill reports whether the files of a claim must give way to a base.
func needsFill(claim *corev1.PersistentVolumeClaim, base *providers.Base) bool {
	serial, err := strconv.ParseUint(claim.Annotations[container.KeySerial], 10, 64)
	return container.NeedsFill(base, err == nil, serial)
}

// fill is for a pod that has run no job. If it is cut short, the next Open does it again, in a new pod.
func (o *opening) fill(ctx context.Context) error {
	guest, base := sandbox.GuestOf(string(o.at.handle())), o.ref.Base
	if guest == nil {
		return providers.ErrGone
	}
	// Another worker may have filled the claim while this pod started, and its jobs may have written there since.
	if claim, err := o.unfilledClaim(ctx); claim == nil {
		return err
	}
	o.report("copying the snapshot's files to the sandbox")
	err := withVolume(ctx, guest, func(v *client.Volume) error {
		return container.Fill(ctx, v, base, container.LayerLimit(o.keys.StorageMB))
	})
	if err != nil {
		return err
	}
	return o.markFilled(ctx)
}

// unfilledClaim reads the claim again, and returns nil if it has had the base's files or later ones.
func (o *opening) unfilledClaim(ctx context.Context) (*corev1.PersistentVolumeClaim, error) {
	claim, err := o.findClaim(ctx)
	switch {
	case err != nil:
		return nil, err
	case claim == nil || claim.UID != o.claim.UID:
		return nil, cannotStart(claimDeleted)
	case !needsFill(claim, o.ref.Base):
		return nil, nil
	}
	return claim, nil
}

// markFilled never lowers the serial, however late its write arrives, since the next Open would then replace the session's files.
func (o *opening) markFilled(ctx context.Context) error {
	serial := strconv.FormatUint(o.ref.Base.Serial, 10)
	var last error
	_, err := pollFor(ctx, retryTimeout, func() (bool, error) {
		claim, err := o.unfilledClaim(ctx)
		last = nil
		if claim != nil {
			last = o.cluster.annotateVersion(ctx, claims, claim, claim.ResourceVersion, container.KeySerial, &serial)
		}
		return !apierrors.IsConflict(last), err
	})
	return cmp.Or(err, o.cluster.explain("mark the claim as filled", last))
}
