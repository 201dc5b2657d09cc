package extension

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	wasiModule = "wasi_snapshot_preview1"
	hostModule = "sandyard"
	// These bound what a small module can make the runtime allocate.
	maxLocals, maxLocalsInAll, maxTableEntries = 50_000, 1 << 24, 1 << 20
)

var importable = map[string][]string{
	hostModule: {"http_request", "invoke", "read_reply"},
	wasiModule: strings.Fields(`args_get args_sizes_get environ_get environ_sizes_get clock_res_get clock_time_get
		fd_advise fd_allocate fd_close fd_datasync fd_fdstat_get fd_fdstat_set_flags fd_fdstat_set_rights fd_filestat_get
		fd_filestat_set_size fd_filestat_set_times fd_pread fd_prestat_get fd_prestat_dir_name fd_pwrite fd_read fd_readdir
		fd_renumber fd_seek fd_sync fd_tell fd_write path_create_directory path_filestat_get path_filestat_set_times path_link
		path_open path_readlink path_remove_directory path_rename path_symlink path_unlink_file poll_oneoff proc_exit proc_raise
		random_get sched_yield sock_accept sock_recv sock_send sock_shutdown`),
}

var nativeMagics = []string{"\x7fELF", "MZ", "\xcf\xfa\xed\xfe", "\xce\xfa\xed\xfe", "\xca\xfe\xba\xbe", "#!"}

// The sections that are looked into, and the kinds of import and export.
const (
	sectionCustom, sectionType, sectionImport, sectionTable, sectionExport   = 0, 1, 2, 4, 7
	sectionStart, sectionElement, sectionCode, sectionData, sectionDataCount = 8, 9, 10, 11, 12

	kindFunction, kindMemory = 0, 2
)

// sectionOrder is the order that the format demands.
var sectionOrder = []byte{1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 10, 11}

func refuse(format string, args ...any) error {
	return wire.Errorf(wire.CodeInvalidRequest, format, args...)
}

// Validate checks a module's structure, from its bytes alone. It compiles nothing:
// no compiler sees a module until a person has approved it.
func Validate(module []byte) error {
	switch {
	case slices.ContainsFunc(nativeMagics, func(magic string) bool { return bytes.HasPrefix(module, []byte(magic)) }):
		return refuse("the file is a native program or a script, and only WebAssembly can be promoted; run it in the sandbox, or build it for WASI preview 1 (GOOS=wasip1 GOARCH=wasm)")
	case len(module) < 8 || string(module[:4]) != "\x00asm":
		return refuse("the file is not a WebAssembly module")
	case module[6] != 0:
		return refuse("the file is a WebAssembly component, and only core modules can be promoted; build it for WASI preview 1")
	case binary.LittleEndian.Uint32(module[4:]) != 1:
		return refuse("the module's format version is not 1")
	}

	exports, order := map[string]byte{}, sectionOrder
	for all := (&reader{data: module[8:]}); len(all.data) > 0; {
		id := all.byte()
		section := &reader{data: all.sized()}
		if id != sectionCustom {
			place := slices.Index(order, id)
			if place < 0 {
				return refuse("the module's section %d is unknown, repeated or out of order", id)
			}
			order = order[place+1:]
		}
		if err := section.check(id, exports); err != nil {
			return err
		}
		if all.bad || section.bad {
			return refuse("the module's section %d is malformed, or cut short", id)
		}
	}
	if kind, ok := exports["_start"]; !ok || kind != kindFunction || exports["memory"] != kindMemory {
		return refuse("the module is not a WASI command: it must export the function _start and its memory")
	}
	return nil
}

func (r *reader) check(id byte, exports map[string]byte) error {
	switch id {
	case sectionCustom:
		r.sized()
		return nil
	case sectionStart, sectionDataCount:
		r.number()
		return nil
	}
	var entries, locals uint64
	for n := r.count(); n > 0 && !r.bad; n-- {
		switch id {
		case sectionType:
			r.byte()
			r.sized() // the parameters and the results, a byte each
			r.sized()
		case sectionElement, sectionData:
			r.segment(id)
		case sectionImport:
			from, name := string(r.sized()), string(r.sized())
			if kind := r.byte(); !r.bad && (kind != kindFunction || !slices.Contains(importable[from], name)) {
				return refuse("the module imports %.80q from %.80q, which no extension has; it may import the functions of %s and of %s", name, from, wasiModule, hostModule)
			}
			r.number()
		case sectionTable:
			r.byte()
			hasMost := r.byte() == 1
			entries += r.number()
			if hasMost {
				r.number()
			}
			if entries > maxTableEntries {
				return refuse("the module's tables have more than %d entries", maxTableEntries)
			}
		case sectionExport:
			name := string(r.sized())
			exports[name] = r.byte()
			r.number()
		case sectionCode:
			body := &reader{data: r.sized()}
			own := body.locals()
			locals += own
			if own > maxLocals || locals > maxLocalsInAll || body.bad {
				return refuse("a function of the module is malformed, or there are more than %d locals in one or %d in all", maxLocals, maxLocalsInAll)
			}
		default:
			return nil
		}
	}
	r.bad = r.bad || len(r.data) > 0
	return nil
}

// A reader gives zeros once it has gone bad.
type reader struct {
	data []byte
	bad  bool
}

func (r *reader) take(n uint64) []byte {
	if r.bad || n > uint64(len(r.data)) {
		r.data, r.bad = nil, true
		return nil
	}
	taken := r.data[:n]
	r.data = r.data[n:]
	return taken
}

func (r *reader) byte() byte { return append(slices.Clip(r.take(1)), 0)[0] }

func (r *reader) number() uint64 {
	n, size := binary.Uvarint(r.data)
	r.bad = r.bad || size <= 0 || size > binary.MaxVarintLen32 || n >= 1<<32
	r.take(uint64(max(size, 0)))
	if r.bad {
		return 0
	}
	return n
}

// count reads the length of a list, each of whose items takes at least a byte.
func (r *reader) count() uint64 {
	n := r.number()
	r.bad = r.bad || n > uint64(len(r.data))
	return n
}

func (r *reader) sized() []byte { return r.take(r.number()) }

func (r *reader) locals() (total uint64) {
	for n := r.count(); n > 0 && !r.bad; n-- {
		total += r.number()
		r.byte()
	}
	return total
}

// segment reads one of functions for a table, or of bytes for the memory.
func (r *reader) segment(section byte) {
	const passive, indexed, constant, end = 1, 2, 0x41, 0x0b
	flags := r.number()
	if flags == indexed {
		r.number()
	}
	opening, closing := byte(constant), byte(end)
	if flags&passive == 0 { // it has an offset
		opening, _, closing = r.byte(), r.number(), r.byte()
	}
	r.bad = r.bad || flags > passive|indexed || opening != constant || closing != end
	if section == sectionData {
		r.sized()
		return
	}
	if flags != 0 {
		r.byte()
	}
	for n := r.count(); n > 0 && !r.bad; n-- {
		r.number()
	}
}
