package rig

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
)

// reservations keeps the sockets that FreeAddress holds, which the garbage collector would close.
var reservations sync.Map

// FreeAddress returns one that no other test gets, in this process or another, even while its server is down:
// it holds the UDP port of the same number. It stays below the ports that the kernel hands out.
func FreeAddress() string {
	for {
		address := fmt.Sprintf("127.0.0.1:%d", 17000+rand.IntN(15000))
		reservation, err := net.ListenPacket("udp", address)
		if err != nil {
			continue
		}
		reservations.Store(address, reservation)
		if listener, err := net.Listen("tcp", address); err == nil {
			listener.Close()
			return address
		}
	}
}
