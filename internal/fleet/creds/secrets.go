package creds

// Secrets returns a worker's secrets by their generation, from 0 to its own.
func (f *File) Secrets() [][]byte { return append([][]byte{f.FleetSecret}, f.LaterSecrets...) }
