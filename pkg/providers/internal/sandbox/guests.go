package sandbox

import (
	"sync"

	"github.com/sandyard-project/sandyard/internal/guest/client"
	"github.com/sandyard-project/sandyard/pkg/providers"
)

// guests holds the connection of each open sandbox, by its handle. A guest has one at a time, so work
// beside the jobs must share it. It is not a provider's, since a reload replaces that and keeps the sandbox.
var guests sync.Map

func remember(handle providers.Handle, guest *client.Client) {
	guests.Store(handle, guest)
	go func() {
		<-guest.Lost()
		guests.CompareAndDelete(handle, guest)
	}()
}

// GuestOf returns the connection of a sandbox that this process has open, or nil.
func GuestOf(handle providers.Handle) *client.Client {
	found, _ := guests.Load(handle)
	guest, ok := found.(*client.Client)
	if !ok {
		return nil
	}
	select {
	case <-guest.Lost():
		return nil
	default:
		return guest
	}
}
