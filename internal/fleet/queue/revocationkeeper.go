package queue

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// deletionCheck is how often a worker looks for revocations that have been deleted, of which the server sends no word.
const deletionCheck = time.Minute

// A RevocationKeeper holds a worker's Revocations in a file, and stores again those that the fleet has lost, to a restore or a replay.
type RevocationKeeper struct {
	// Path is its file. Without one the worker keeps no copy. It must be set before the node runs.
	Path string

	conn    *Conn
	members *Members
	wake    signal
	mark    readMark
	saved   uint64 // the changes that the file has
}

// restate reads the file and the stream, and stores what that lacks. It comes before the node serves.
func (k *RevocationKeeper) restate(ctx context.Context) error {
	if err := k.load(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		k.conn.log.Warn().Err(err).Str("file", k.Path).Msg("could not read the copy of the revocations, and will write it again")
	}
	found, err := k.read(ctx)
	if err != nil {
		return err
	}
	kept, _ := k.conn.revocations.all()
	for subject := range kept {
		if _, ok := found[subject]; !ok {
			found[subject] = nil
		}
	}
	k.save()
	return k.mend(ctx, found)
}

func (k *RevocationKeeper) read(ctx context.Context) (map[string][]byte, error) {
	return k.conn.revocations.read(ctx, &k.mark, func(wire.Role) bool { return true })
}

// mend stores each revocation again whose subject was found to hold something else.
func (k *RevocationKeeper) mend(ctx context.Context, found map[string][]byte) error {
	stale := map[string]bool{}
	for subject, data := range found {
		v := k.conn.revocations.at(subject)
		if v == nil || bytes.Equal(v.sealed, data) || openRevocation(k.conn.creds.Trust, v.sealed) == nil { // nobody else believes a revoked operator
			continue
		}
		wrote, err := k.conn.revocations.put(ctx, v)
		if err != nil {
			return err
		}
		if wrote && v.key == nil {
			k.conn.log.Warn().Str("event", "revoked_again").Str("tenant", v.withdrawal.Tenant).Msg("the fleet had lost the revocation of an approval")
		} else if wrote {
			stale[v.key.Tenant] = true
		}
	}
	for tenant := range stale {
		k.conn.log.Warn().Str("event", "revoked_again").Str("tenant", tenant).Msg("the fleet had lost the revocation of a key")
		if err := k.conn.store.publish(ctx, join(prefixStaleAccount, cmp.Or(tenant, FleetAccount)), nil, yesOrNo(true)); err != nil {
			return err
		}
	}
	return nil
}

// heard takes in the server's copy of a record that has changed, at once, since a replay may follow it.
func (k *RevocationKeeper) heard(sealed []byte) {
	k.conn.revocations.hear(sealed)
	k.wake.send()
}

// follow reads on at each change, and now and then since word of one can be lost.
func (k *RevocationKeeper) follow(ctx context.Context) error {
	defer k.save()
	var applied *endedList
	for checked := time.Now(); k.wake.wait(ctx, keyFreshness); {
		k.save()
		found, _ := k.read(ctx) // these fail only as ctx ends
		_ = k.mend(ctx, found)
		if time.Since(checked) > deletionCheck {
			checked = time.Now()
			_ = k.mend(ctx, k.unlessAgents())
		}
		if ended := k.conn.revocations.endedList(); ended != applied {
			applied = ended
			k.members.dropRevoked()
		}
		k.save()
	}
	return nil
}

// unlessAgents returns the subjects of the revocations that are not of agents' keys, which can be many, as if each were empty.
func (k *RevocationKeeper) unlessAgents() map[string][]byte {
	kept, _ := k.conn.revocations.all()
	subjects := map[string][]byte{}
	for subject, v := range kept {
		if v.key == nil || v.key.Role != wire.RoleAgent {
			subjects[subject] = nil
		}
	}
	return subjects
}

// load takes in the lines that it can read. The state directory may have served another fleet, whose lines do not verify.
func (k *RevocationKeeper) load() error {
	if k.Path == "" {
		return nil
	}
	data, err := os.ReadFile(k.Path)
	var all [][]byte
	for line := range strings.Lines(string(data)) {
		_, text, _ := strings.Cut(strings.TrimSpace(line), " ")
		sealed, failure := base64.StdEncoding.DecodeString(text)
		all, err = append(all, sealed), cmp.Or(err, failure)
	}
	k.conn.revocations.recall(all)
	return err
}

// save tries again at its next call, if it fails.
func (k *RevocationKeeper) save() {
	if k.Path == "" || k.conn.revocations.count() == k.saved {
		return
	}
	kept, changes := k.conn.revocations.all()
	var text []byte
	for _, subject := range slices.Sorted(maps.Keys(kept)) {
		text = fmt.Appendf(text, "%s %s\n", subject, base64.StdEncoding.EncodeToString(kept[subject].sealed))
	}
	if err := statedir.Write(k.Path, text); err != nil {
		k.conn.log.Warn().Err(err).Msg("could not save the copy of the revocations")
		return
	}
	k.saved = changes
	time.Sleep(time.Duration(len(kept)) * 50 * time.Microsecond) // a long file is written less often
}
