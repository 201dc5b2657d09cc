__sy_status=0 __sy_running= __sy_interrupted=

# It gives the command the last one's status as $?.
__sy_begin() {
  __sy_running=1
  return "$__sy_status"
}

__sy_note() {
  case $__sy_running in 1) __sy_running= __sy_status=$1 ;; esac
}

# It lets go of the command's pipes, and answers with the command's number and status.
__sy_end() {
  __sy_note "$1"
  exec >/dev/null 2>&1
  # The first trap takes the signal, which BusyBox still counts as pending.
  case $__sy_interrupted in 1) __sy_interrupted=; trap : INT; kill -s INT "$$"; trap 'exit 130' INT ;; esac
  command echo "$2 $__sy_status" >&0
}

# __sy_drop leaves every loop and function of the running command. If it ends the shell instead, the result says so.
case ${BASH_VERSION:+bash}:$- in
*:*i*)
  exec 3<&-
  PS1= PS2=
  trap 'exit 143' TERM
  trap 'exit 130' INT
  __sy_drop() {
    case $__sy_running in 1) __sy_note "$1"; __sy_interrupted=1; trap - INT; kill -s INT "$$" ;; esac
  }
  ;;
bash:*)
  shopt -s expand_aliases
  # bash takes too many arguments as a reason to go back to reading its script.
  __sy_drop() {
    case $__sy_running in 1) __sy_note "$1"; set +e; shift 1 1 ;; esac
  }
  # set -e then ends the command and not the shell, unless the shell's end has work to do.
  __sy_failed() {
    case $BASH_SUBSHELL:$- in 0:*e*) [ -n "$(trap -p EXIT)" ] || __sy_drop "$1" ;; esac
  }
  trap '{ __sy_failed "$?"; } 2>/dev/null' ERR
  ;;
esac
trap '{ __sy_drop 137; } 2>/dev/null' URG
