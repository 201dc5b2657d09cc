package wire

// A Display is one form of something that a cell showed: its value, a figure or a table.
type Display struct {
	Mime string `json:"mime"        msgpack:"mime"`
	Data []byte `json:"data_base64" msgpack:"data"`
	// Item counts the things shown, from 0. The forms of one thing share it.
	Item int `json:"item" msgpack:"item,omitempty"`
	// Value says that it is the cell's last expression.
	Value bool `json:"value,omitempty" msgpack:"value,omitempty"`
}

// Displays is what the OutputParts of a Result hold, end to end.
type Displays struct {
	Outputs []Display `msgpack:"outputs"`
}

// PartDigest names one of a result's OutputParts.
func PartDigest(part []byte) Digest { return digest("sandyard/part/1", part) }

// MaxExceptionBytes bounds the fields of an Exception in all.
const MaxExceptionBytes = 64 << 10

// An Exception is what a cell raised and did not catch.
type Exception struct {
	// Name is that of its class, and Value its message.
	Name  string `json:"name"  msgpack:"name"`
	Value string `json:"value" msgpack:"value,omitempty"`
	// Traceback is also the end of the cell's stderr, unless the cell has QuietExceptions. Of a long one it holds the end.
	Traceback string `json:"traceback" msgpack:"traceback,omitempty"`
}

// QuietExceptions is a variable of a cell. If it is not empty, an Exception is left out of the cell's stderr.
const QuietExceptions = "SANDYARD_QUIET_EXCEPTIONS"
