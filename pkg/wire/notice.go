package wire

// A NoticeCode names something that a caller should know beside the outcome.
type NoticeCode string

// The notice codes.
const (
	NoticeSandboxRestarted    NoticeCode = "sandbox_restarted"  // processes gone, files kept
	NoticeSandboxRecreated    NoticeCode = "sandbox_recreated"  // files gone too
	NoticeProcessesEnded      NoticeCode = "processes_ended"    // by the stop of an idle sandbox
	NoticeFilesRestored       NoticeCode = "files_restored"     // to a snapshot, which ended the processes
	NoticeSandboxExpired      NoticeCode = "sandbox_expired"    // its files were removed, after destroy_after or its lifetime
	NoticeDestroyIncomplete   NoticeCode = "destroy_incomplete" // it failed midway, and some files may be gone
	NoticeFilesElsewhere      NoticeCode = "files_elsewhere"    // under a profile that has been renamed or changed
	NoticeOutOfMemory         NoticeCode = "out_of_memory"
	NoticeNamespacesDenied    NoticeCode = "namespaces_denied" // to a program such as bwrap or unshare
	NoticeEgressDenied        NoticeCode = "egress_denied"
	NoticeEgressFailed        NoticeCode = "egress_failed"      // an allowed host could not be reached
	NoticeReleasesWithheld    NoticeCode = "releases_withheld"  // from an index, by package rules
	NoticeHostUnfiltered      NoticeCode = "host_unfiltered"    // so a refused package may have come from there
	NoticeSecretMasked        NoticeCode = "secret_masked"      // in a reply, by the broker
	NoticeCredentialMissing   NoticeCode = "credential_missing" // so a request went without the session's own
	NoticeInstallIncomplete   NoticeCode = "install_incomplete"
	NoticeOutputCut           NoticeCode = "output_cut"            // that of children which outlived the job
	NoticeRanAgain            NoticeCode = "ran_again"             // a retry-safe job, whose sandbox was lost
	NoticeContextReset        NoticeCode = "context_reset"         // its variables are gone
	NoticeStillRunning        NoticeCode = "still_running"         // in an attached environment, after a timeout or a cancel
	NoticeSymlinksSkipped     NoticeCode = "symlinks_skipped"      // by a get, since they lead outside the folder
	NoticeSpecialFilesSkipped NoticeCode = "special_files_skipped" // FIFOs, sockets and devices, by the transfer of a folder
	NoticeGitSkipped          NoticeCode = "git_skipped"           // hooks and settings, by a get
)

// A Notice accompanies a result.
type Notice struct {
	Code    NoticeCode `json:"code"    msgpack:"code"`
	Message string     `json:"message" msgpack:"message"`
}
