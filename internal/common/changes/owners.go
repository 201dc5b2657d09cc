package changes

const (
	// AgentID is the user and group that jobs run as, in a layer's numbers.
	AgentID = 1000
	// nobodyID stands for every id that a sandbox does not have.
	nobodyID = 65534
	idCount  = 65536
)

// Owners say how a layer's users and groups are numbered on disk. The zero value keeps their numbers.
type Owners struct {
	UIDs, GIDs IDMap
	// AgentOnly is for a process with one id. Pack gives every file to AgentID, and Unpack changes no owner.
	AgentOnly bool
}

// An IDMap is like a user namespace's.
type IDMap []IDRange

// An IDRange says that Size ids from Layer on are those from Disk on.
type IDRange struct{ Layer, Disk, Size int }

func (o Owners) inLayer(uid, gid uint32) (int, int) {
	if o.AgentOnly {
		return AgentID, AgentID
	}
	return o.UIDs.inLayer(int(uid)), o.GIDs.inLayer(int(gid))
}

func (m IDMap) inLayer(id int) int {
	if len(m) == 0 {
		return idInRange(id)
	}
	for _, r := range m {
		if r.Disk <= id && id < r.Disk+r.Size {
			return r.Layer + id - r.Disk
		}
	}
	return nobodyID
}

// onDisk gives an id that the map lacks to its first range, and so never to whoever unpacks.
func (m IDMap) onDisk(id int) int {
	id = idInRange(id)
	if len(m) == 0 {
		return id
	}
	for _, r := range m {
		if r.Layer <= id && id < r.Layer+r.Size {
			return r.Disk + id - r.Layer
		}
	}
	return m[0].Disk
}

func idInRange(id int) int {
	if id < 0 || id >= idCount {
		return nobodyID
	}
	return id
}
