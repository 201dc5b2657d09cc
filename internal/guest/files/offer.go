package files

import (
	"bufio"
	"io"
	"os"

	"github.com/sandyard-project/sandyard/internal/common/archive"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// offerIndex writes the index of a get's files, and returns the names of those that the receiver holds.
// It offers none if the whole archive fits in a result, which then needs no receiver.
func offerIndex(folder *os.Root, options archive.PackOptions, out *bufio.Writer, answers io.Reader) (held map[string]bool, err error) {
	var index archive.Index
	var whole byteCounter
	options.Visit = func(e archive.Entry, hardLinked bool) {
		if e.Mode.IsRegular() && !hardLinked { // the receiver screens all folders and symlinks, and joins hard links
			index = append(index, e)
		}
	}
	if _, err := archive.Pack(&whole, folder, options); err != nil {
		return nil, err
	}
	encoded := index.Encode()
	if whole <= wire.MaxOutputBytes || len(encoded) > archive.MaxIndexBytes || int(whole)+len(encoded) > wire.MaxFileBytes {
		return nil, nil
	}
	_, _ = out.Write(encoded) // Flush has the error
	if err := out.Flush(); err != nil {
		return nil, err
	}
	answer := make([]byte, archive.AnswerBytes(len(index)))
	if _, err := io.ReadFull(answers, answer); err != nil {
		return nil, invalid("the answer to the folder's index is cut short")
	}
	return index.Held(answer), nil
}

type byteCounter int64

func (c *byteCounter) Write(p []byte) (int, error) {
	*c += byteCounter(len(p))
	return len(p), nil
}
