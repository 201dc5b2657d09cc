package tunnel

import (
	"bytes"
	"io"

	"golang.org/x/crypto/cryptobyte"
)

// From RFC 8446, sections 4 and 5.1, and RFC 6066, section 3.
const (
	recordHeaderBytes  = 5 // type, version, length
	messageHeaderBytes = 4 // type, length
	maxRecordBytes     = 1 << 14

	recordHandshake     = 22
	versionMajor        = 3
	typeClientHello     = 1
	extensionServerName = 0
	nameTypeHost        = 0
)

const (
	// maxHelloBytes counts the records' headers too. A post-quantum hello has about 2 KiB.
	maxHelloBytes = 64 << 10
	// signatureBytes is the most that startsHello looks at.
	signatureBytes = 11
)

func isRecordType(b byte) bool { return 20 <= b && b <= 24 }

// readHello reads the records of one ClientHello, and not a byte more. It returns
// them as they came, with the server name, which is empty if there is none.
func readHello(r io.Reader) (records []byte, name string, err error) {
	var message []byte
	for len(message) < messageHeaderBytes || len(message) < messageHeaderBytes+number(message[1:4]) {
		var header [recordHeaderBytes]byte
		if _, err := io.ReadFull(r, header[:]); err != nil {
			return nil, "", ErrHello
		}
		size := number(header[3:])
		if header[0] != recordHandshake || size == 0 || size > maxRecordBytes || len(records)+len(header)+size > maxHelloBytes {
			return nil, "", ErrHello
		}
		fragment := make([]byte, size)
		if _, err := io.ReadFull(r, fragment); err != nil {
			return nil, "", ErrHello
		}
		records = append(append(records, header[:]...), fragment...)
		message = append(message, fragment...)
	}
	name, ok := serverName(message)
	if !ok {
		return nil, "", ErrHello
	}
	return records, name, nil
}

// serverName rejects whatever two parsers could read differently: spare bytes, or a second name.
func serverName(message cryptobyte.String) (name string, ok bool) {
	const versionAndRandomBytes = 2 + 32
	var kind uint8
	var hello, sessionID, cipherSuites, compressions, extensions cryptobyte.String
	ok = message.ReadUint8(&kind) && kind == typeClientHello && message.ReadUint24LengthPrefixed(&hello) && message.Empty() &&
		hello.Skip(versionAndRandomBytes) && hello.ReadUint8LengthPrefixed(&sessionID) &&
		hello.ReadUint16LengthPrefixed(&cipherSuites) && hello.ReadUint8LengthPrefixed(&compressions) &&
		(hello.Empty() || hello.ReadUint16LengthPrefixed(&extensions) && hello.Empty())
	for ok && !extensions.Empty() {
		var extension uint16
		var nameType uint8
		var data, list, host cryptobyte.String
		ok = extensions.ReadUint16(&extension) && extensions.ReadUint16LengthPrefixed(&data)
		if ok && extension == extensionServerName {
			ok = name == "" && data.ReadUint16LengthPrefixed(&list) && data.Empty() &&
				list.ReadUint8(&nameType) && nameType == nameTypeHost && list.ReadUint16LengthPrefixed(&host) && list.Empty() && !host.Empty()
			name = string(host)
		}
	}
	return name, ok
}

func number(bigEndian []byte) (n int) {
	for _, b := range bigEndian {
		n = n<<8 | int(b)
	}
	return n
}

// indexHello returns where the first ClientHello in p starts, or -1.
func indexHello(p []byte) int {
	for at := 0; ; at++ {
		i := bytes.Index(p[at:], []byte{recordHandshake, versionMajor})
		if i < 0 {
			return -1
		}
		at += i
		if startsHello(p[at:]) {
			return at
		}
	}
}

// startsHello reports whether the handshake record at the start of p opens a
// ClientHello. Random bytes pass for one about once in two terabytes.
func startsHello(p []byte) bool {
	if len(p) <= recordHeaderBytes || p[recordHeaderBytes] != typeClientHello {
		return false
	}
	size, payload := number(p[3:5]), p[recordHeaderBytes:]
	if size <= messageHeaderBytes {
		return len(payload) > size && isRecordType(payload[size]) // a sliver, and then the next record
	}
	return size <= maxRecordBytes && len(payload) > messageHeaderBytes &&
		payload[1] <= 1 && payload[messageHeaderBytes] == versionMajor
}
