package program

import "github.com/sandyard-project/sandyard/pkg/wire"

// OutputCut says that a job's result could wait no longer for its children.
var OutputCut = wire.Notice{
	Code: wire.NoticeOutputCut,
	Message: "processes that the job left running were still at work on its output, and the rest of that is dropped; " +
		"have the job wait for them, send their output to a file, or run them as a background job",
}
