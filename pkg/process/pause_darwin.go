package process

import "errors"

// PauseNamespace needs a pid namespace, which only Linux has.
func PauseNamespace() (resume func(), err error) { return nil, errors.ErrUnsupported }
