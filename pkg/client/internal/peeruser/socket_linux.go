package peeruser

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"strconv"
	"strings"
)

// checkSocket looks up the socket that is connected from one address to another, in the kernel's tables.
func checkSocket(from, to netip.AddrPort) error {
	for range 2 { // a table that changes while it is read can skip a row
		if from.Addr().Is4() {
			if err := checkTable("/proc/net/tcp", from, to); !errors.Is(err, errUnknown) {
				return err
			}
		}
		// An IPv6 socket can connect to an IPv4 address too. A kernel without IPv6 has no such table.
		if err := checkTable("/proc/net/tcp6", from, to); !errors.Is(err, errUnknown) && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return errUnknown
}

func checkTable(path string, from, to netip.AddrPort) error {
	const localColumn, remoteColumn, uidColumn, inodeColumn = 1, 2, 7, 9
	table, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("find its user: %w", err)
	}
	defer table.Close()
	wide := strings.HasSuffix(path, "6")
	local, remote := tableAddress(from, wide), tableAddress(to, wide)
	rows := bufio.NewScanner(table)
	for rows.Scan() {
		switch row := strings.Fields(rows.Text()); {
		case len(row) <= inodeColumn, row[localColumn] != local, row[remoteColumn] != remote:
		case row[inodeColumn] == "0" && row[uidColumn] == "0": // closed, and then shown as root's, whoever made it
		case row[uidColumn] == strconv.Itoa(os.Geteuid()):
			return nil
		default:
			return fmt.Errorf("%w, uid %s", errOtherUser, row[uidColumn])
		}
	}
	if err := rows.Err(); err != nil {
		return fmt.Errorf("find its user: %w", err)
	}
	return errUnknown
}

// tableAddress writes an address as the tables do: in words of 32 bits, each in this machine's byte order.
func tableAddress(a netip.AddrPort, wide bool) string {
	whole := a.Addr().As16()
	ip := whole[:]
	if !wide {
		ip = ip[12:]
	}
	var text strings.Builder
	for ; len(ip) > 0; ip = ip[4:] {
		fmt.Fprintf(&text, "%08X", binary.NativeEndian.Uint32(ip))
	}
	fmt.Fprintf(&text, ":%04X", a.Port())
	return text.String()
}
