package client

// Session returns the session that the request named.
func (t *Task) Session() string { return t.ref.session }

// Profile returns the profile that the request was made under.
func (t *Task) Profile() string { return t.ref.profile }
