package queue

import (
	"encoding/hex"
	"fmt"
	"regexp"
	"strings"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Subject prefixes. Those that agents use go on with tenant and agent, which is
// what accounts and permissions confine.
const (
	prefixRequest = "sy.req"   // .PLACE: the session's log
	prefixBell    = "sy.bell"  // .PLACE: the server's copy of each new entry
	prefixState   = "sy.state" // .PLACE.SLOT: a claim, then a result
	prefixEvent   = "sy.event" // .PLACE.SLOT: the server's copy of each of those
	prefixPoke    = "sy.poke"  // .PLACE: from a dispatcher to the owner
	prefixIdle    = "sy.idle"  // .PLACE: asks the owner when the session was last in use
	prefixOpen    = "sy.open"  // .PLACE: asks for a link
	prefixUp      = "sy.up"    // .TENANT.AGENT.LINK
	prefixDown    = "sy.down"  // .TENANT.AGENT.LINK
	prefixQuery   = "sy.query" // .PLACE: a signed request that any worker answers
	prefixAdverts = "sy.fleet" // .TENANT.AGENT: asks what the workers serve
	prefixOffer   = "sy.offer" // .NODE: asks a worker to take a session
	prefixAudit   = "sy.audit" // .TENANT.AGENT: lines of JSON

	prefixExtension = "sy.ext"
	prefixEntry     = "sy.ext.entry"  // .TENANT.NAME
	prefixModule    = "sy.ext.module" // .TENANT.KEY.PART

	prefixSnapshot = "sy.snap" // .TENANT.KEY: a Row
	prefixBlob     = "sy.blob" // .TENANT.KEY.PART

	subjectCatalog = "sy.catalog" // asks any worker for the records that are in use

	subjectDisks    = "sy.servers.disks"    // each NATS server tells of its store
	subjectHealth   = "sy.servers.health"   // each tells what is wrong with it
	subjectAccounts = "sy.servers.accounts" // each takes an account's JWT

	prefixControl    = "sy.ctl"
	prefixOrder      = "sy.ctl.order"
	prefixTenant     = "sy.ctl.order.tenant" // .TENANT: a Tenant, or a removal
	prefixDrain      = "sy.ctl.order.drain"  // .NODE: a drainOrder
	prefixLedger     = "sy.ctl.running"      // .TENANT: a ledger
	prefixBackground = "sy.ctl.background"   // .TENANT: a ledger of background jobs
	prefixKey        = "sy.ctl.key"          // .KEY: a sealed wire.KeyRecord
	prefixWithdrawal = "sy.ctl.withdrawn"    // .TENANT.NAME: a sealed wire.Withdrawal
	prefixLease      = "sy.ctl.worker"       // .NODE: a lease
	prefixRecord     = "sy.ctl.session"      // .PLACE: a Record
	prefixAbandoned  = "sy.ctl.abandoned"    // .NODE.PLACE: a Record of a sandbox that its node is to destroy
	prefixRefused    = "sy.ctl.refused"      // .PLACE: empty; a worker has refused that Record
	prefixResize     = "sy.ctl.resizing"     // .TENANT: the lock on the size of its log
	subjectPadding   = "sy.ctl.padding"      // see dropReplacedRecords
	prefixChange     = "sy.change"           // the server's copy of each control record

	prefixStaleAccount = "sy.ctl.stale-account" // .TENANT: not empty while its NATS account lacks a revocation
	subjectGrantors    = "sy.ctl.grantors"      // see Directory.Grantors
	subjectFirstTenant = "sy.ctl.first-tenant"  // a firstTenant

	prefixInbox = "_INBOX.agent" // .AGENT
)

// prefixFetch goes on with PLACE.SLOT. With "*" it covers every tenant.
func prefixFetch(tenant string) string {
	if tenant != "*" {
		tenant = streamState(tenant)
	}
	return join("$JS.API.DIRECT.GET", tenant, prefixState)
}

// changesTo names the server's copies of the control records under a prefix.
func changesTo(prefix string) string {
	return prefixChange + strings.TrimPrefix(prefix, prefixControl) + ".>"
}

// Headers of our own.
const (
	headerKind     = "Sy-Kind"     // on a state message that is not a result
	headerFollow   = "Sy-Follow"   // on a request whose sender means to read its output live
	headerRestored = "Sy-Restored" // on a request that a restore has put in the log
	headerRevoked  = "Sy-Revoked"  // on a question for the adverts: the cursor of a revocationPage
	headerWitness  = "Sy-Witness"  // on a result that a restore has stored again: a sealed wire.Witness, in base64
	headerTrace    = "traceparent"
)

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`)

// CheckName refuses a name of a tenant, agent or node that is not one plain subject token.
func CheckName(name string) error {
	if !validName.MatchString(name) {
		return fmt.Errorf("the name %.80q must be 1 to 64 letters, digits, - and _, starting with a letter or digit", name)
	}
	return nil
}

func join(tokens ...string) string { return strings.Join(tokens, ".") }

// A Place names one session's log.
type Place struct {
	Tenant string      `msgpack:"tenant"`
	Agent  string      `msgpack:"agent"`
	Scope  wire.Digest `msgpack:"scope"`
}

func (p Place) subject(prefix string) string {
	return join(prefix, p.Tenant, p.Agent, p.Scope.String())
}

func (p Place) valid() bool { return CheckName(p.Tenant) == nil && CheckName(p.Agent) == nil }

func parsePlace(subject, prefix string) (Place, bool) {
	tokens := strings.Split(strings.TrimPrefix(subject, prefix+"."), ".")
	if len(tokens) != 3 || CheckName(tokens[0]) != nil || CheckName(tokens[1]) != nil {
		return Place{}, false
	}
	scope, err := hex.DecodeString(tokens[2])
	if err != nil || len(scope) != len(wire.Digest{}) || hex.EncodeToString(scope) != tokens[2] {
		return Place{}, false
	}
	return Place{Tenant: tokens[0], Agent: tokens[1], Scope: wire.Digest(scope)}, true
}

// A Slot names, within a session, where one request's claim and result are stored.
type Slot [16]byte

// SlotOfID is the slot of an authentic request.
func SlotOfID(id string) Slot { return SlotOf(wire.IDDigest(id)) }

// SlotOf shortens a digest to a slot.
func SlotOf(d wire.Digest) Slot { return Slot(d[:len(Slot{})]) }

func (s Slot) String() string { return hex.EncodeToString(s[:]) }

// parseSlot reads the last token of a subject that slotSubject made.
func parseSlot(subject string) (slot Slot) {
	token, _ := hex.DecodeString(subject[strings.LastIndexByte(subject, '.')+1:])
	copy(slot[:], token)
	return slot
}

func (p Place) slotSubject(prefix string, slot Slot) string {
	return p.subject(prefix) + "." + slot.String()
}
