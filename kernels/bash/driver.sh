# shellcheck shell=bash disable=SC2016,SC2064
# evalcell's Bash kernel. It needs Bash 3.2. Requests come on descriptor 250, as fields that each end in NUL.
# Frames and the cells' output go to 251 and 252. `builtin` keeps a cell's functions from standing in for the shell's.

unset _evalcell_driver HISTFILE PROMPT_COMMAND MAILCHECK
set +H +o history -E
shopt -s execfail

_evalcell_read() {
  LC_ALL=C TMOUT='' IFS='' builtin read -r -d '' -u 250 "$1" || builtin exit 0
  builtin export -n "${1?}"
}

_evalcell_send() {
  builtin printf '%s=%s\n' "$_evalcell_marker" "$1" >&251
}

# Bash 3.2 has no BASHPID.
_evalcell_find_pid() {
  _evalcell_pid=${BASHPID:-$(exec /bin/sh -c 'echo "$PPID"')}
}

# One of idle, parsing, running and leaving.
_evalcell_phase=idle
_evalcell_status=0
_evalcell_leaves_with=''
_evalcell_is_stopping=''
_evalcell_calls=0
_evalcell_marker='' _evalcell_folder='' _evalcell_id='' _evalcell_source=''

# Waits for a cell, and makes one command of it, so that a syntax error runs nothing and its redirections are undone.
_evalcell_next() {
  _evalcell_end "$1"
  _evalcell_read _evalcell_id
  _evalcell_read _evalcell_name
  while [[ $_evalcell_name ]]; do
    _evalcell_read _evalcell_value
    builtin printf -v "$_evalcell_name" %s "$_evalcell_value" || :
    _evalcell_read _evalcell_name
  done
  _evalcell_read _evalcell_source
  # The cell is parsed before any of it runs.
  [[ $_evalcell_source != *'-s extglob'* ]] || builtin shopt -s extglob
  _evalcell_value=''
  _evalcell_command='if :; then { { _evalcell_begin && :; } 2>/dev/null; '$_evalcell_source$'\n\n} </dev/null >&251 2>&252; fi'
  builtin export -n _evalcell_command
  _evalcell_phase=parsing
}

_evalcell_begin() {
  [[ ! $_evalcell_is_stopping ]] || builtin trap - DEBUG
  _evalcell_is_stopping='' _evalcell_in_error=0
  _evalcell_phase=running
  builtin trap -- "$_evalcell_on_stop" URG
  _evalcell_watch_errors
  builtin return "$_evalcell_status"
}

# Answers the latest request, if that has no answer yet.
_evalcell_end() {
  builtin local phase=$_evalcell_phase data
  _evalcell_phase=idle
  builtin set +e
  [[ $phase != idle ]] || builtin return 0
  _evalcell_status=${_evalcell_leaves_with:-$1}
  _evalcell_leaves_with=''
  data=$_evalcell_status
  [[ $phase != parsing ]] || data=\"$(_evalcell_syntax_error)\"
  builtin printf '%s=%s\n' "$_evalcell_marker" "$_evalcell_id" >&252
  _evalcell_send "{\"done\":[$_evalcell_id,{\"data\":$data}]}"
}

# Prints it as the inside of a JSON string that fits a frame. Only another shell's message has the cell's own line numbers.
_evalcell_syntax_error() {
  builtin local LC_ALL=C extglob=+O text
  ! builtin shopt -q extglob || extglob=-O
  text=$("$BASH" "$extglob" extglob -n 2>&1 <<<"$_evalcell_source")
  text=${text%%$'\n'*}
  text=${text#*: }
  text=${text:0:200}
  text=${text//[^ -~]/?}
  text=${text//\\/\\\\}
  builtin printf %s "${text//\"/\\\"}"
}

# Ends the cell with a status, or the subshell if this is one. SIGINT unwinds all loops, functions and redirections.
_evalcell_leave() {
  _evalcell_find_pid
  [[ $_evalcell_pid == "$$" ]] || builtin exit "$1"
  [[ $_evalcell_phase == running ]] || builtin return 0
  _evalcell_leaves_with=$1 _evalcell_phase=leaving
  builtin set +e
  builtin trap - INT
  builtin kill -INT "$$"
  :
}

exit() {
  {
    builtin local status=${1:-$?}
    [[ ${status#[-+]} && ${status#[-+]} != *[!0-9]* ]] || status=2
    [[ $status == [-+]* ]] || status=10#$status
    _evalcell_leave "$((status & 255))"
  } 2>/dev/null
}

# The loop calls `eval` where `set -e` can't end the shell, so this trap does its work.
_evalcell_on_error=''
_evalcell_watch_errors() {
  # Only a redirection is expanded before the DEBUG trap fires.
  builtin local before='{ _evalcell_note_error "$?" && :; } 2>/dev/null 247>&$((_evalcell_in_error = 2))'
  builtin trap -- "$before; $_evalcell_on_error"$'\n{ _evalcell_after_error; } 2>/dev/null' ERR
}

_evalcell_note_error() {
  _evalcell_failure=$1
  builtin return "$1"
}

_evalcell_after_error() {
  [[ $- != *e* && ! $_evalcell_is_stopping ]] || _evalcell_leave "$_evalcell_failure"
  _evalcell_in_error=0
}

# The host sends SIGURG until the cell stops. To leave from one trap inside the ERR trap would turn that off for good.
# So the first signal has the next command leave, and a later one ends a command that waits.
_evalcell_on_stop='{ _evalcell_heed; _evalcell_is_stopping=1; builtin trap "{ _evalcell_heed; } 2>/dev/null" DEBUG; } 2>/dev/null'
_evalcell_heed() {
  [[ ! $_evalcell_is_stopping || $_evalcell_in_error != 0 ]] || _evalcell_leave 130
}

# Puts a cell's own ERR trap beside that one.
trap() {
  builtin trap "$@" || builtin return
  { _evalcell_mend_traps "$@"; } 2>/dev/null
}

_evalcell_mend_traps() {
  [[ ${1-} != -- ]] || builtin shift
  [[ ${1--p} != -[lpP]* ]] || builtin return 0
  builtin local action='' signal
  if (($# > 1)); then
    [[ $1 == - ]] || action=$1
    builtin shift
  fi
  for signal; do
    case $signal in
      [Ee][Rr][Rr]) _evalcell_on_error=$action && _evalcell_watch_errors ;;
      # It must not fire as these two functions return.
      RETURN) [[ ! $action ]] || builtin trap -- 'case ${FUNCNAME[0]-} in trap | _evalcell_*) ;; *) '"$action"$'\n;; esac' RETURN ;;
    esac
  done
}
# Any other function has its own DEBUG and RETURN traps.
declare -ft trap _evalcell_mend_traps _evalcell_begin

# Each call has a file and a named pipe of its own, since subshells may call at once. The host removes both.
# The outer function keeps the inner one out of a `set -x` trace.
tools() {
  { _evalcell_call "$@"; } 247>&2 2>/dev/null
}

_evalcell_call() {
  if (($# < 1 || $# > 2)); then
    builtin echo "usage: tools NAME ['JSON']. \`tools list\` names them." >&247
    builtin return 2
  fi
  _evalcell_find_pid
  builtin local id=$((_evalcell_pid * 1000000 + ++_evalcell_calls % 1000000)) status text
  builtin local file=$_evalcell_folder/$id
  builtin printf '%s\0%s' "$1" "${2-}" 2>&247 >|"$file.call" || builtin return 1
  builtin command -p mkfifo "$file.done" 2>&247 || builtin return 1
  {
    _evalcell_send "{\"call\":{\"id\":$id,\"via\":\"name\",\"name\":\"\"}}"
    TMOUT='' IFS='' builtin read -r -u 248 status
    LC_ALL=C TMOUT='' IFS='' builtin read -r -u 249 text || :
  } 248<>"$file.done" 249<"$file.call"
  [[ $status == 0 ]] || { builtin printf '%s\n' "$text" >&247 && builtin return 1; }
  builtin printf '%s\n' "$text"
}

# The end of a script. Its jobs would outlive it, but they end with the kernel, so they get two seconds.
_evalcell_finish() {
  builtin local tries
  for ((tries = 0; tries < 100; tries++)); do
    # `jobs` does not list a process substitution.
    [[ $(builtin jobs -rp) ]] || builtin kill -0 "${!-}" || builtin break
    builtin command -p sleep 0.02
  done
  [[ ! $(builtin jobs -rp) ]] ||
    builtin echo 'note: background jobs were still running, and were ended. Use `wait` to let them finish.' >&247
  # It prints `trap -- COMMAND EXIT`.
  builtin eval "builtin set -- $(builtin trap -p EXIT)"
  builtin trap - EXIT
  builtin eval "${3-}" 2>&247 || :
}

# It is sourced, so that cells declare global variables, and the shell does not announce their jobs.
_evalcell_loop='while _evalcell_next "$?"; do \eval "$_evalcell_command" && :; done'
# After a cell is left, the shell reads its next line of input. So there is always another.
_evalcell_line='_evalcell_resume "$?"; \builtin . /dev/stdin <<<"$_evalcell_loop"'
_evalcell_resume() {
  _evalcell_end "$1"
  command exec <<<"$_evalcell_line"$'\n'"$_evalcell_line"$'\n'"$_evalcell_line"
}

# With `state_dir`, the host puts state.sh here.

_evalcell_read _evalcell_marker
_evalcell_read _evalcell_folder
_evalcell_send "{\"ready\":{\"wire\":2,\"pid\":$$,\"version\":\"${BASH_VERSION%%(*}\"}}"
_evalcell_resume 0
