// Package overlay mounts a stack of folders as one file system.
package overlay

// A Spec describes one overlay. Its paths are absolute.
type Spec struct {
	// Lower are the folders that never change, bottom first. A read-only overlay needs two.
	Lower []string
	// Upper takes the changes, and Work is the kernel's own folder on the same file system. Both are empty for a read-only overlay.
	Upper, Work string
	// UID and GID become the owner of Upper, and so of the overlay's top, as whoever mounts it numbers them.
	UID, GID int
	// InUserNamespace keeps the overlay's marks in user.* attributes, as only the host's root may use trusted.*.
	// Folders that were written with one setting are wrong under the other.
	InUserNamespace bool
	// Volatile makes fsync do nothing, so that unmounting does not wait for the whole disk. Work must then be new at each mount.
	Volatile bool
}
