package sandbox

import (
	"sync"

	"github.com/sandyard-project/sandyard/internal/guest/client"
)

// guests holds the connection of each open sandbox, by its Options.Name. A guest has one at a time, so work
// beside the jobs must share it. It is not a provider's, since a reload replaces that and keeps the sandbox.
var guests sync.Map

func remember(name string, guest *client.Client) {
	guests.Store(name, guest)
	go func() {
		<-guest.Lost()
		guests.CompareAndDelete(name, guest)
	}()
}

// GuestOf returns the connection of a sandbox that this process has open, or nil.
func GuestOf(name string) *client.Client {
	found, _ := guests.Load(name)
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
