package wire

// An Advert tells agents and other workers what a worker serves.
type Advert struct {
	Node           string    `msgpack:"node"`
	Version        string    `msgpack:"version,omitempty"`
	Protocol       int       `msgpack:"protocol"` // the highest that it serves
	DefaultProfile string    `msgpack:"default_profile"`
	Profiles       []Profile `msgpack:"profiles"`
	// Architecture is the worker's, as Go names it. Workers of the first release leave it out.
	Architecture string `msgpack:"architecture,omitempty"`
	// Withheld names the profiles that are left out, since they do not serve the tenant who asked.
	Withheld []string `msgpack:"withheld,omitempty"`
	// SealingKey is what a session's credential is sealed for. Workers below protocol 8 have none.
	SealingKey *SealingKey `msgpack:"sealing_key,omitempty"`
	Signer     []byte      `msgpack:"signer"`
}

// A Profile is the public part of a worker's configuration for one kind of sandbox.
type Profile struct {
	Name         string       `msgpack:"name"`
	Type         string       `msgpack:"type"`
	Scope        ScopeMode    `msgpack:"scope"`
	Policy       Policy       `msgpack:"policy"`
	Capabilities Capabilities `msgpack:"capabilities"`
	// Limits holds the value of each limit in force, as text for people and models.
	Limits map[string]string `msgpack:"limits,omitempty"`
	// Resources holds some of those as numbers, for programs. Workers below protocol 7 leave it out.
	Resources Resources `msgpack:"resources,omitempty"`
	// Extensions says that modules can be promoted from its sandboxes, and invoked.
	Extensions bool `msgpack:"extensions,omitempty"`
	// Credentials names those that a session can set for itself.
	Credentials []string `msgpack:"credentials,omitempty"`
	// Images holds the patterns of those that a request may name.
	Images []string `msgpack:"images,omitempty"`
	// WritableRoot says that jobs may change the root file system, and run as any user.
	WritableRoot bool `msgpack:"writable_root,omitempty"`
	// Audience is for workers and operators. Agents get an advert without it.
	Audience Audience `msgpack:"audience,omitempty"`
	// Digest differs between workers whose configurations of the profile do.
	Digest string `msgpack:"digest,omitempty"`
}

// Resources are what a profile's sandbox may use. Zero means that no limit is in force.
type Resources struct {
	MilliCPU int64 `msgpack:"milli_cpu,omitempty"` // thousandths of a core
	MemoryMB int64 `msgpack:"memory_mb,omitempty"`
	DiskMB   int64 `msgpack:"disk_mb,omitempty"`
}

// Profile returns the profile with this name, or nil.
func (a *Advert) Profile(name string) *Profile {
	for i := range a.Profiles {
		if a.Profiles[i].Name == name {
			return &a.Profiles[i]
		}
	}
	return nil
}

// Seal sets a.Signer and returns the signed message.
func (a *Advert) Seal(s Signer) []byte {
	a.Signer = s.Record
	return s.Key.seal(labelAdvert, a)
}

// OpenAdvert verifies that one of the fleet's workers signed an advert.
func (t *Trust) OpenAdvert(message []byte) (*Advert, error) {
	return openFromWorker(t, labelAdvert, message, func(a *Advert) []byte { return a.Signer })
}
