package stream

// ScriptFolderPrefix starts the name of the folder that holds a Script.
const ScriptFolderPrefix = ".sandyard-code-"

// MaxScriptLinks is how many entries of the working folder get a link beside a Script.
const MaxScriptLinks = 1000

// A Script has a Program's Source run from a file, in a new read-only folder.
// Beside the file is a link to each entry of the working folder, so that code
// finds there what it would if it lay in the working folder.
//
// A guest that does not know this field runs the Program's own Argv, which does the same through a shell.
type Script struct {
	// Argv takes the place of the Program's, and gets the file's path as a last argument.
	Argv []string `msgpack:"argv" json:"argv"`
	// Name is the file's. The runtime may change its extension.
	Name string `msgpack:"name" json:"name"`
	// Parents are where the folder may be made. The first that has room is used.
	Parents []string `msgpack:"parents" json:"parents"`
}
