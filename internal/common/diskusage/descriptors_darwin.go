package diskusage

// eachDescriptor finds none, as there is no /proc.
func eachDescriptor(int, func(path, process string)) {}

func isOnOverlay(string) bool { return false }

func inOwnNamespace(int, uint32) bool { return false }
