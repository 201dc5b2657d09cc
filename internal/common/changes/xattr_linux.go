package changes

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
)

// maxXattrBytes is the most that Linux has in one attribute, or in a list of their names.
const maxXattrBytes = 64 << 10

// xattrNames lists those of a file's attributes that a layer keeps.
func xattrNames(fd int, buffer []byte) (names []string, err error) {
	n, err := unix.Flistxattr(fd, nil) // the kernel allocates as much as it is offered
	if n > 0 {
		n, err = unix.Flistxattr(fd, buffer[:maxXattrBytes])
	}
	if errors.Is(err, unix.ENOTSUP) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	for name := range strings.SplitSeq(string(buffer[:n]), "\x00") {
		if keepsXattr(name) {
			names = append(names, name)
		}
	}
	return names, nil
}

func readXattrs(fd int, buffer []byte) (map[string]string, error) {
	names, err := xattrNames(fd, buffer)
	if len(names) == 0 {
		return nil, err
	}
	xattrs := map[string]string{}
	for _, name := range names {
		n, err := unix.Fgetxattr(fd, name, buffer[:maxXattrBytes])
		if err != nil {
			return nil, fmt.Errorf("read the attribute %q: %w", name, err)
		}
		if name == capabilityXattr && n == maxCapabilityBytes {
			// Version 3 ends with the host's number for the sandbox's root. Version 2 suits any host.
			n, buffer[3] = n-4, 2
		}
		xattrs[name] = string(buffer[:n])
	}
	return xattrs, nil
}

// writeXattrs passes over a file system that has no attributes.
func writeXattrs(fd int, xattrs map[string]string) error {
	for name, value := range xattrs {
		if err := unix.Fsetxattr(fd, name, []byte(value), 0); err != nil && !errors.Is(err, unix.ENOTSUP) {
			return fmt.Errorf("set the attribute %q: %w", name, err)
		}
	}
	return nil
}

func removeXattrs(fd int, buffer []byte) error {
	names, err := xattrNames(fd, buffer)
	for _, name := range names {
		err = errors.Join(err, unix.Fremovexattr(fd, name))
	}
	return err
}

// marks reads what an overlay has noted on a folder in its upper one.
func (d Dialect) marks(fd int) (opaque, renamed bool, err error) {
	var value [1]byte
	n, opaqueErr := unix.Fgetxattr(fd, string(d)+"opaque", value[:])
	_, renamedErr := unix.Fgetxattr(fd, string(d)+"redirect", nil)
	for _, err := range []error{opaqueErr, renamedErr} {
		if err != nil && !errors.Is(err, unix.ENODATA) {
			return false, false, fmt.Errorf("read the overlay's marks: %w", err)
		}
	}
	opaque = n == 1 && value[0] == 'y'
	return opaque, !opaque && renamedErr == nil, nil
}
