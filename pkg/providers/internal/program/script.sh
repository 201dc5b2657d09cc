#!/bin/sh
# Runs the source on descriptor 3 as a stream.Script, where there is nothing but a shell to do so.
# The arguments are the file's name, and then the runtime. Variables are kept in subshells, or the job would inherit them.
set -- "$(
	for parent in "${TMPDIR:-/tmp}" /tmp "$HOME" /dev/shm; do
		mktemp -d "$parent/.sandyard-code-XXXXXX" 2>/dev/null && break
	done
)" "$@"
if [ -z "$1" ] || ! cat <&3 >"$1/$2"; then
	echo "sandyard: cannot write the code to a file in /tmp, the home or /dev/shm" >&2
	[ -z "$1" ] || rm -r "$1"
	exit 126
fi
exec 3<&-
(
	folder=$1 name=$2
	set --
	for entry in "$PWD"/.[!.]* "$PWD"/*; do
		[ $# -lt 1000 ] || break
		[ -e "$entry" ] && set -- "$@" "$entry"
	done
	ln -s "$@" "$folder"
	chmod 500 "$folder/$name" "$folder"
) 2>/dev/null
# A signal to the job is the runtime's to answer.
trap : HUP INT QUIT TERM USR1 USR2
(
	set -- "$@" "$1/$2"
	shift 2
	exec "$@"
)
set -- "$1" "$2" $?
(
	chmod 700 "$1"
	rm -rf "$1/__pycache__"
	find "$1" ! -path "$1" -prune \( -type l -o -name "${2%.*}.*" \) -exec rm -f {} +
	rmdir "$1"
) 2>/dev/null
exit "$3"
