package server

// do needs no other user's rights, since only Linux has a writable root.
func (*account) do(f func() error) error { return f() }
