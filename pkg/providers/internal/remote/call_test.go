package remote

import (
	"bytes"
	"compress/zlib"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// FuzzReply takes the packed output apart from the rest, since a mutation seldom survives base64.
func FuzzReply(f *testing.F) {
	var bomb bytes.Buffer
	w := zlib.NewWriter(&bomb)
	_, _ = w.Write(make([]byte, maxPiece+1))
	_ = w.Close()
	const hi = "x\x01\x01\x02\x00\xfd\xffhi\x01;\x00\xd2"
	f.Add("motd"+replyMark+`{"stdout": {"offset": 7}, "exit": {"status": "completed", "code": 3, "seconds": 0.5}}`+"\n", []byte(hi))
	f.Add(replyMark+`{"exit": {"status": "refused", "message": "no", "seconds": 1e300}}`, bomb.Bytes())
	f.Add(replyMark+`{"objection": "gone"}`, []byte{})
	f.Fuzz(func(t *testing.T, printed string, packed []byte) {
		r, err := parse([]byte(printed))
		if err != nil {
			if len(err.Error()) > 2000 {
				t.Errorf("the error has %d bytes, want a short one", len(err.Error()))
			}
			return
		}
		var out output
		r.Stdout.Packed = packed
		if err := out.deliver(r.Stdout); out.next < 0 || err == nil && (out.next < r.Stdout.Offset || out.next > r.Stdout.Offset+maxPiece) {
			t.Errorf("a piece at %d ends at %d, want at most %d bytes of it", r.Stdout.Offset, out.next, maxPiece)
		}
		if r.Exit == nil {
			return
		}
		got, err := r.Exit.exit()
		failed := got.Status == wire.StatusRefused || got.Status == wire.StatusFailed
		if err == nil && (got.Status == wire.StatusPending || failed != (got.Error != nil) || got.Code != got.Code&0xff || got.Duration < 0) {
			t.Errorf("exit = %+v, which no job can end as", got)
		}
	})
}
