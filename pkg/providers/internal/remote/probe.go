package remote

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/url"
	"strings"
)

// maxProbedAddresses of a host are tried beside its name.
const maxProbedAddresses = 4

// Reaches reports whether a machine gets a reply from the server of an http or https URL.
// The addresses that this process finds are tried too, so that a machine does not pass for lacking DNS.
func Reaches(ctx context.Context, machine Machine, server *url.URL) (bool, error) {
	host := server.Hostname()
	port, err := net.DefaultResolver.LookupPort(ctx, "tcp", cmp.Or(server.Port(), map[string]string{"http": "80", "https": "443"}[server.Scheme]))
	if err != nil {
		return false, err
	}
	addresses, _ := net.DefaultResolver.LookupHost(ctx, host) // behind a proxy there may be none
	target, err := json.Marshal(map[string]any{
		"host": host, "port": port, "tls": server.Scheme == "https",
		"addresses": append([]string{host}, addresses[:min(len(addresses), maxProbedAddresses)]...),
	})
	if err != nil {
		return false, err
	}
	script := "exec python3 " + strings.Join(pythonFlags, " ") + " -c " + quote(source("probe")) + " " + quote(string(target))
	var printed []byte
	err = Retry(ctx, func() (err error) {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		printed, err = machine.Exec(ctx, script, callTimeout)
		return err
	})
	switch {
	case err != nil:
		return false, err
	case bytes.Contains(printed, []byte("\nsandyard-probe reached")):
		return true, nil
	case bytes.Contains(printed, []byte("\nsandyard-probe silent")):
		return false, nil
	}
	return false, fmt.Errorf("the probe of the network printed %.300q", printed)
}
