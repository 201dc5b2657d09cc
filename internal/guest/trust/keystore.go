package trust

import (
	"bytes"
	"encoding/asn1"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"software.sslmate.com/src/go-pkcs12"
)

// keyStorePassword is that of every runtime's cacerts, as it is shipped.
const keyStorePassword = "changeit"

var (
	jksMagic = []byte{0xfe, 0xed, 0xfe, 0xed}
	// encryptedPart is the object identifier of PKCS #7's encryptedData, in DER.
	encryptedPart = []byte{0x06, 0x09, 0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 0x01, 0x07, 0x06}
)

// keyStoreWith writes a store that it changes as JKS, which every version of Java reads.
func keyStoreWith(content []byte, roots []Root) ([]byte, error) {
	store, err := loadKeyStore(content)
	if err != nil {
		return nil, err
	}
	wanted, held, changed := map[string]bool{}, map[string]bool{}, false
	for _, root := range roots {
		wanted[string(root)] = true
	}
	for _, alias := range store.Aliases() {
		entry, err := store.GetTrustedCertificateEntry(alias)
		if err != nil {
			continue // a private key
		}
		root := Root(entry.Certificate.Content)
		held[string(root)] = true
		// Debian puts the name of a root's file inside an alias of its own.
		if !wanted[string(root)] && strings.Contains(alias, NamePrefix) {
			store.DeleteEntry(alias)
			changed = true
		}
	}
	for _, root := range roots {
		if !held[string(root)] {
			err, changed = errors.Join(err, addEntry(store, root.Name(), root)), true
		}
	}
	if err != nil || !changed {
		return content, err
	}
	written := bytes.NewBuffer(make([]byte, 0, len(content)+4<<10))
	err = store.Store(written, []byte(keyStorePassword))
	return written.Bytes(), err
}

func loadKeyStore(content []byte) (keystore.KeyStore, error) {
	store := keystore.New(keystore.WithOrderedAliases(), keystore.WithCaseExactAliases())
	if bytes.HasPrefix(content, jksMagic) {
		return store, store.Load(bytes.NewReader(content), []byte(keyStorePassword))
	}
	// From Java 18 on, cacerts is PKCS #12 with no password. A file that has one also says
	// how many rounds of hashing its key takes, and so could keep the guest busy for hours.
	var file struct {
		Version  int
		Contents asn1.RawValue
		MAC      asn1.RawValue `asn1:"optional"`
	}
	if _, err := asn1.Unmarshal(content, &file); err != nil {
		return store, fmt.Errorf("it is neither JKS nor PKCS #12: %w", err)
	}
	if file.MAC.FullBytes != nil || bytes.Contains(content, encryptedPart) {
		return store, errors.New("it is PKCS #12 with a password")
	}
	certificates, err := pkcs12.DecodeTrustStore(content, "")
	for i, certificate := range certificates {
		err = errors.Join(err, addEntry(store, fmt.Sprint("jdk-", i), certificate.Raw))
	}
	return store, err
}

func addEntry(store keystore.KeyStore, alias string, certificate []byte) error {
	return store.SetTrustedCertificateEntry(alias, keystore.TrustedCertificateEntry{
		CreationTime: time.Unix(0, 0),
		Certificate:  keystore.Certificate{Type: "X.509", Content: certificate},
	})
}
