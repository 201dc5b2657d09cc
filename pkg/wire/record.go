package wire

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"slices"

	"github.com/vmihailenco/msgpack/v5"
)

// A stored record is a map, and the first release reads nothing after one. So its seal is the map's last field.

const labelRecord label = "sandyard/record/1"

// A recordSeal is the signer's key record, followed by the signature.
type recordSeal struct {
	Seal []byte `msgpack:"seal"`
}

// field returns s as one key and its value.
func (s recordSeal) field() []byte { return Marshal(s)[1:] }

// SealRecord signs an encoded map for one position in the fleet's store, and for no other.
func (s Signer) SealRecord(position string, record []byte) []byte {
	seal := recordSeal{slices.Concat(s.Record, make([]byte, ed25519.SignatureSize))}
	payload := payloadOf(append(recount(record, +1), seal.field()...))
	return append(payload, ed25519.Sign(s.Key.key, labelRecord.at(position).before(payload))...)
}

func (l label) at(position string) label { return l + "\x00" + label(position) }

// recount returns a copy of an encoded map that claims more or fewer fields.
func recount(record []byte, more int) []byte {
	fields := bytes.NewReader(record)
	count, _ := msgpack.NewDecoder(fields).DecodeMapLen() // the caller has encoded or checked it
	var out bytes.Buffer
	_ = msgpack.NewEncoder(&out).EncodeMapLen(count + more)
	return append(out.Bytes(), record[len(record)-fields.Len():]...)
}

// RecordSigner returns who a stored record says has signed it, or nil if it has no seal. It verifies nothing.
func RecordSigner(message []byte) *KeyRecord {
	var s recordSeal
	if Unmarshal(message, &s) == nil && s.Seal == nil {
		return nil
	}
	return s.signer()
}

func (s recordSeal) signer() *KeyRecord {
	var r KeyRecord
	if Unmarshal(payloadOf(payloadOf(s.Seal)), &r) != nil {
		return &KeyRecord{}
	}
	return &r
}

// OpenRecord verifies that a worker or an operator signed a record for a position, and returns it without its seal.
// One that has no seal passes while t.AcceptsUnsigned, with no signer.
func (t *Trust) OpenRecord(position string, message []byte) (record []byte, signer *KeyRecord, err error) {
	var s recordSeal
	switch {
	case Unmarshal(message, &s) != nil, s.Seal != nil && !bytes.HasSuffix(message, s.field()):
		return nil, nil, errors.New("it is malformed")
	case s.Seal == nil && t.AcceptsUnsigned():
		return message, nil, nil
	case s.Seal == nil:
		return nil, nil, errors.New("it is not signed")
	}
	signer, role := s.signer(), RoleWorker
	if signer.Role == RoleOperator {
		role = RoleOperator
	}
	key, err := t.openLiveKey(payloadOf(s.Seal), role)
	switch {
	case err != nil:
		return nil, nil, errors.New("its signer's key is revoked, or is not that of one of the fleet's workers or operators")
	case !key.signed(labelRecord.at(position), message):
		return nil, nil, errors.New("its signature is wrong, so it was edited, moved or put back")
	}
	return recount(message[:len(message)-len(s.field())], -1), signer, nil
}
