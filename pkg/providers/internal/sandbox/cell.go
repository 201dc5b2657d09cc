package sandbox

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const maxDisplays = 1024

// cleared is the type of a display that stands for clear_output. It drops those before it.
const cleared = "sandyard/cleared"

var displayHeader = regexp.MustCompile(`^([a-z]{1,20}/[a-z0-9.+-]{1,80}) (\d{1,8}) (\d{1,6}) ([01])\n`)

// parseDisplays stops at one that is malformed, cut short or over the limits. An exception may follow the last.
func parseDisplays(data []byte) (displays []wire.Display, raised *wire.Exception) {
	for room := wire.MaxDisplayBytes; len(data) > 0 && len(displays) < maxDisplays; {
		header := displayHeader.FindSubmatch(data)
		if header == nil {
			break
		}
		size, _ := strconv.Atoi(string(header[2]))
		item, _ := strconv.Atoi(string(header[3]))
		data, room = data[len(header[0]):], room-size
		if size > len(data) || room < 0 {
			return displays, nil
		}
		displays = append(displays, wire.Display{Mime: string(header[1]), Data: data[:size:size], Item: item, Value: header[4][0] == '1'})
		data = data[size:]
		if string(header[1]) == cleared {
			displays = nil
		}
	}
	return displays, parseException(data)
}

// exceptionHeader has the sizes of the name, the value and the traceback. It is no displayHeader, so a worker below protocol 7 stops there.
var exceptionHeader = regexp.MustCompile(`^exception (\d{1,5}) (\d{1,5}) (\d{1,5})\n`)

// parseException returns nil for one that is malformed, cut short or over the limit.
func parseException(data []byte) *wire.Exception {
	header := exceptionHeader.FindSubmatch(data)
	if header == nil {
		return nil
	}
	data = data[len(header[0]):]
	data = data[:min(len(data), wire.MaxExceptionBytes)]
	var fields [3]string
	for i := range fields {
		size, _ := strconv.Atoi(string(header[i+1]))
		if size > len(data) {
			return nil
		}
		fields[i], data = strings.ToValidUTF8(string(data[:size]), ""), data[size:]
	}
	return &wire.Exception{Name: fields[0], Value: fields[1], Traceback: fields[2]}
}

// refusedVariable is the one display of a cell that the interpreter did not run. It holds a variable's name.
const refusedVariable = "sandyard/refused-variable"

// cellRefusal returns nil unless the interpreter has refused one of the request's variables.
func cellRefusal(r *wire.ExecutionRequest, displays []wire.Display) *wire.Error {
	if len(displays) != 1 || displays[0].Mime != refusedVariable {
		return nil
	}
	name := string(displays[0].Data)
	if _, requested := r.Env[name]; !requested {
		return nil
	}
	return wire.Errorf(wire.CodeInvalidRequest, "the variable %.80q cannot hold for one cell, since it is read only once: as the interpreter or a "+
		"library starts, or by a module that this context has imported. Nothing ran. Give it to the first cell of a new context, run the code with no context, or set it in the profile's env", name)
}

// olderGuest is the refusal of a cell that the sandbox's guest would take for Python's.
func olderGuest(r *wire.ExecutionRequest) error {
	return wire.Errorf(wire.CodeCapabilityUnsupported, "this sandbox was started by an older worker, and has no contexts for %s until it has been "+
		"stopped for being idle; leave out the context, or use a new session", r.ContextLanguage())
}

func resets(r *wire.ExecutionRequest, exit stream.Exit) (notices []wire.Notice) {
	before := "the context's interpreter had ended, so this code ran in a new one: earlier variables and imports are gone, and files are kept"
	during := "the context's interpreter ended, or did not give way and was killed: its variables and imports are gone, and files are kept"
	if r.ContextLanguage() == wire.ContextShell {
		before = "the context's shell had ended, so this command ran in a new one: its earlier folder, variables and functions are forgotten, and files are kept"
		during = "the context's shell ended, or did not give way and was killed: its folder, variables and functions are forgotten, and files are kept"
	}
	if exit.ResetBefore {
		notices = append(notices, wire.Notice{Code: wire.NoticeContextReset, Message: before})
	}
	if exit.ResetDuring {
		notices = append(notices, wire.Notice{Code: wire.NoticeContextReset, Message: during})
	}
	return notices
}
