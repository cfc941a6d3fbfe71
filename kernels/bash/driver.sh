# shellcheck shell=bash disable=SC2016,SC2064,SC2139,SC2142,SC2154
# evalcell's Bash kernel. It needs Bash 3.2. Requests come on descriptor 250, as fields that each end in NUL.
# Frames and the cells' output go to 251 and 252. `builtin` keeps a cell's functions from standing in for the shell's.

unset _evalcell_driver HISTFILE PROMPT_COMMAND MAILCHECK
# A subshell that is interrupted as it starts is still interactive, and would go on to read this shell's input.
PROMPT_COMMAND='[[ ${BASHPID:-$$} == "$$" ]] || \builtin exit 130'
# With `-m` each job has a process group of its own, so one that signals its group spares the others.
set +H +o history -E -m
_evalcell_version=$((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1]))
shopt -s execfail
builtin trap -- "$_evalcell_on_term" TERM

# With no name, `read` needs no IFS, which a cell may have made read-only. So may it these three.
_evalcell_read() {
  builtin local LC_ALL=C TMOUT=''
  if builtin local REPLY; then
    until builtin read -r -d '' -u 250; do (($? > 128)) || builtin exit 0; done
    builtin printf -v "$1" %s "$REPLY"
  else
    IFS='' builtin read -r -d '' -u 250 "$1" || builtin exit 0
  fi
  builtin export -n "${1?}"
}

_evalcell_send() {
  builtin printf '%s=%s\n' "$_evalcell_marker" "$1" >&251
}

# Puts a built-in command's output in `_evalcell_output`. A command substitution would start a process, and so make the
# shell forget the jobs that have ended. The file is not emptied, since that can wait for the disk.
_evalcell_capture() {
  builtin local TMOUT='' REPLY
  _evalcell_output=''
  { builtin "$@" || :; builtin printf '\0'; } 1<>"$_evalcell_folder/output.${BASHPID-}" || builtin return
  builtin read -r -d '' <"$_evalcell_folder/output.${BASHPID-}" || :
  _evalcell_output=$REPLY
  _evalcell_unexport
}

# Under `set -a`, the driver's variables would reach every program.
_evalcell_unexport() {
  [[ $- != *a* ]] || builtin export -n "${!_evalcell_@}"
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
_evalcell_marker='' _evalcell_folder='' _evalcell_id='' _evalcell_source='' _evalcell_own_eval=''
# See src/lang/bash/idioms.rs.
_evalcell_may_return='' _evalcell_must_not_source='' _evalcell_keeps_arguments='' _evalcell_unsourced=''
_evalcell_returns_in_trap='' _evalcell_wants_aliases=''
# The cells are the parts of one file, so options and the EXIT trap hold to its end.
_evalcell_is_script=''
_evalcell_on_exit='' _evalcell_status_before_trap='' _evalcell_has_exited='' _evalcell_was_strict=''
_evalcell_trap_is_unfinished='' _evalcell_failed_command=''
# The command that gives `-u` and `pipefail` the values that they had before the cell.
_evalcell_old_options=''

# Waits for a cell, and makes one command of it, so that a syntax error runs nothing and its redirections are undone.
_evalcell_next() {
  _evalcell_end "$1"
  if [[ $_evalcell_status_before_trap ]]; then
    _evalcell_take_exit_trap
  else
    _evalcell_read_cell
  fi
  _evalcell_command='{ _evalcell_begin && : _evalcell_; } 2>/dev/null; '$_evalcell_source
  # The watch judges an `exec` before the next command, so there must be one.
  [[ $_evalcell_source != *'exec '* ]] ||
    _evalcell_command="{ $_evalcell_command"$'\n\n}; { _evalcell_return "$?" && : _evalcell_; } 2>/dev/null'
  # Once a cell has asked for aliases, one that may change them is parsed again as it runs, a line at a time.
  [[ $_evalcell_source != *expand_aliases* ]] || _evalcell_wants_aliases=1
  [[ ! $_evalcell_wants_aliases || $_evalcell_source != *alias* ]] || builtin printf -v _evalcell_command '\\eval %q && :' "$_evalcell_command"
  _evalcell_command='if :; then { '$_evalcell_command$'\n\n} <"$_evalcell_stdin" >&251 2>&252; '
  # A stray brace would close that group, but can't close a loop too.
  [[ $_evalcell_source != *'}'* && $_evalcell_source != *alias* ]] ||
    _evalcell_command+="else while :; do :; $_evalcell_source"$'\n\ndone; '
  _evalcell_command+='fi'
  [[ ! $_evalcell_must_not_source ]] || _evalcell_unsourced=$_evalcell_command _evalcell_command='\builtin return'
  _evalcell_unexport
  # The loop needs the shell's own `eval`, so a function of that name is put aside until the cell has begun.
  if builtin declare -F eval >/dev/null; then
    _evalcell_own_eval=$(builtin declare -f eval)
    builtin unset -f eval
  fi
  _evalcell_phase=parsing
}

_evalcell_read_cell() {
  builtin local _evalcell_refused=''
  _evalcell_no_bytecode='' _evalcell_stdin=/dev/null _evalcell_failed_command=''
  _evalcell_may_return='' _evalcell_must_not_source='' _evalcell_keeps_arguments='' _evalcell_returns_in_trap=''
  _evalcell_is_watched='' _evalcell_sourced='' _evalcell_sources_left=''
  _evalcell_keep_errtrace
  _evalcell_allow_lastpipe
  _evalcell_read _evalcell_id
  _evalcell_read _evalcell_name
  while [[ $_evalcell_name ]]; do
    _evalcell_read _evalcell_value
    # As an integer or a reference, the old variable would evaluate the text.
    builtin unset -n "$_evalcell_name"
    if builtin unset -v "$_evalcell_name"; then
      builtin printf -v "$_evalcell_name" %s "$_evalcell_value"
    else
      _evalcell_refused=$_evalcell_name
    fi
    _evalcell_read _evalcell_name
  done
  _evalcell_value=''
  _evalcell_read _evalcell_source
  [[ ! $_evalcell_refused ]] ||
    _evalcell_source="builtin echo '$_evalcell_refused is read-only, so the cell did not run. Reset the shell.' >&2; ! :"
  # See src/workspace/bytecode.rs. The user's own setting stays.
  [[ ! ${PYTHONDONTWRITEBYTECODE-} ]] || _evalcell_no_bytecode=''
  [[ ! $_evalcell_no_bytecode ]] || builtin export PYTHONDONTWRITEBYTECODE=for-this-cell
  # Its folder has been deleted and made again, as by an undo.
  [[ . -ef ${PWD-} || ! -d ${PWD-} ]] || builtin command -p env pwd -P || OLDPWD=${OLDPWD-} builtin cd -- "$PWD"
  # A script compares these two to learn that it was run, and not sourced.
  [[ $_evalcell_source != *BASH_SOURCE* || $0 != bash ]] || BASH_ARGV0=/dev/stdin
  _evalcell_define_aliases
  # The cell is parsed before any of it runs.
  [[ $_evalcell_source != *extglob* || $_evalcell_source != *shopt*-*s*extglob* ]] || builtin shopt -s extglob
  _evalcell_old_options='builtin set +u'
  [[ $- != *u* ]] || _evalcell_old_options='builtin set -u'
  if [[ -o pipefail ]]; then _evalcell_old_options+=' -o pipefail'; else _evalcell_old_options+=' +o pipefail'; fi
  # In POSIX mode, the shell's own would come before the function.
  [[ ! -o posix && $_evalcell_source != *-o\ posix* && $_evalcell_source != *POSIXLY_CORRECT=* ]] || builtin enable -n exit
}

# They go into the cell's functions, which another shell may run. So each must do no harm there.
_evalcell_define_aliases() {
  builtin local _evalcell_word=return
  # Cells are sourced, so the shell would allow `return` in them. A function can't stand in for that word.
  [[ ! $_evalcell_may_return || $_evalcell_must_not_source ]] || _evalcell_word='"${_evalcell_returns[${#BASH_SOURCE[@]}]-return}"'
  # In a trap, a bare `return` gives the status from before it. A redirection sets `$?` after any argument has read that.
  [[ ! $_evalcell_returns_in_trap ]] ||
    _evalcell_word+=' 246<"/dev/null${_evalcell_status_before_trap:+$(_evalcell_return "$_evalcell_status_before_trap" && :)}"'
  [[ $_evalcell_word == return ]] || builtin alias return="$_evalcell_word"
  [[ ! $_evalcell_keeps_arguments ]] ||
    builtin alias exit='${_evalcell_marker:+"_evalcell_exit_within"} ${_evalcell_marker:+"$#"} ${_evalcell_marker:+${1+"$@"}} \exit'
}

# Makes it the next thing to run.
_evalcell_take_exit_trap() {
  _evalcell_source=$_evalcell_on_exit$'\n_evalcell_trap_is_unfinished=' _evalcell_on_exit='' _evalcell_trap_is_unfinished=1
  [[ ! $_evalcell_failed_command ]] || _evalcell_source=${_evalcell_source//BASH_COMMAND/_evalcell_failed_command}
  builtin trap - EXIT
}

_evalcell_begin() {
  [[ ! $_evalcell_is_stopping$_evalcell_is_watching ]] || builtin trap - DEBUG
  _evalcell_is_stopping='' _evalcell_is_watching='' _evalcell_in_error=0 _evalcell_pending=''
  # A stop replaces it, and the loop loses it each time that it is sourced.
  [[ ! $_evalcell_on_debug ]] || builtin trap -- "$_evalcell_on_debug" DEBUG
  ! _evalcell_needs_watch || _evalcell_start_watching "$(builtin trap -p DEBUG)"
  _evalcell_phase=running
  builtin trap -- "$_evalcell_on_stop" URG
  _evalcell_watch_errors
  [[ ! $_evalcell_own_eval ]] || { builtin eval "$_evalcell_own_eval" && _evalcell_own_eval=''; }
  # It holds for the next part of a file, and for the EXIT trap.
  [[ ! $_evalcell_is_script$_evalcell_status_before_trap || ! $_evalcell_was_strict ]] || { _evalcell_was_strict='' && builtin set -e; }
  _evalcell_unexport
  builtin return "$_evalcell_status"
}
# So it shares the cell's DEBUG trap.
declare -ft _evalcell_begin

# Answers the latest request, if that has no answer yet. If the cell has an EXIT trap, that must run first.
_evalcell_end() {
  builtin set +k +t
  builtin local _evalcell_was=$_evalcell_phase
  _evalcell_phase=idle
  _evalcell_relax
  [[ $- != *r* ]] || { builtin echo 'A restricted shell cannot run cells. Use `bash -r -c` instead.' >&252 && builtin exit 2; }
  [[ $_evalcell_was != idle ]] || builtin return 0
  builtin enable exit
  # As at an unset variable, which gives a script its own status.
  [[ ! $_evalcell_trap_is_unfinished ]] || _evalcell_status_before_trap=''
  _evalcell_status=${_evalcell_leaves_with:-${_evalcell_status_before_trap:-$1}}
  _evalcell_leaves_with='' _evalcell_status_before_trap='' _evalcell_trap_is_unfinished='' _evalcell_unsourced=''
  # The function `trap` does not see one that is set with `builtin trap`, or in POSIX mode.
  _evalcell_find_exit_trap
  if [[ $_evalcell_on_exit && ! $_evalcell_is_script ]]; then
    _evalcell_status_before_trap=$_evalcell_status
    builtin return 0
  fi
  if [[ $_evalcell_was_strict && ! $_evalcell_is_script ]]; then
    _evalcell_was_strict=''
    builtin eval "$_evalcell_old_options"
  fi
  [[ ${PYTHONDONTWRITEBYTECODE-} != for-this-cell ]] || builtin unset -v PYTHONDONTWRITEBYTECODE
  [[ ! $_evalcell_may_return$_evalcell_keeps_arguments$_evalcell_returns_in_trap ]] || builtin unalias return exit
  [[ ! $_evalcell_follows_jobs ]] || { builtin eval "builtin unset -f $_evalcell_follows_jobs" && _evalcell_follows_jobs=''; }
  _evalcell_give_back_trace ''
  [[ $0 != /dev/stdin ]] || BASH_ARGV0=bash
  _evalcell_value=$_evalcell_status
  [[ $_evalcell_was != parsing ]] || _evalcell_value=\"$(_evalcell_syntax_error)\"
  builtin printf '%s=%s\n' "$_evalcell_marker" "$_evalcell_id" >&252
  _evalcell_send "{\"done\":[$_evalcell_id,{\"data\":$_evalcell_value,\"exited\":${_evalcell_has_exited:-false}}]}"
  _evalcell_has_exited=''
}

# It starts no process. One that the host's interrupt ended would cut this shell's answer short.
_evalcell_find_exit_trap() {
  _evalcell_capture trap -p EXIT || builtin return 0
  _evalcell_on_exit=''
  [[ ! $_evalcell_output ]] || builtin eval "_evalcell_note_traps ${_evalcell_output#trap}"
}

# `set -e` would end the shell itself.
_evalcell_relax() {
  [[ $- != *e* ]] || _evalcell_was_strict=1
  builtin set +e
}

# Prints it as the inside of a JSON string that fits a frame. Only another shell's message has the cell's own line numbers.
_evalcell_syntax_error() {
  builtin local LC_ALL=C
  builtin local _evalcell_sign=+O _evalcell_text
  ! builtin shopt -q extglob || _evalcell_sign=-O
  _evalcell_text=$("$BASH" "$_evalcell_sign" extglob -n 2>&1 <<<"$_evalcell_source")
  _evalcell_text=${_evalcell_text%%$'\n'*}
  _evalcell_text=${_evalcell_text#*: }
  _evalcell_text=${_evalcell_text:0:200}
  _evalcell_text=${_evalcell_text//[^ -~]/?}
  _evalcell_text=${_evalcell_text//\\/\\\\}
  builtin printf %s "${_evalcell_text//\"/\\\"}"
}

_evalcell_return() {
  builtin return "$1"
}

# What `return` means, by the depth of the calls.
_evalcell_returns=([1]=_evalcell_refuse_return)
_evalcell_bad_return="bash: return: can only \`return' from a function or sourced script. Use \`exit' to end a cell."

# A script learns that it was not sourced from a `return` that fails unseen. Any other is meant to stop it.
_evalcell_refuse_return() {
  builtin echo "$_evalcell_bad_return" >&2
  _evalcell_find_pid
  [[ $_evalcell_pid != "$$" || /dev/stderr -ef /dev/null || ! -e /dev/stderr ]] || _evalcell_leave 2 247>&2
  builtin return 2
}

# Ends the cell with a status, or the subshell if this is one. SIGINT unwinds all loops, functions and redirections.
# The other arguments are for the EXIT trap, and so is descriptor 247, as its stderr.
_evalcell_leave() {
  _evalcell_find_pid
  # `declare -f` can carry these functions to another shell, which has no marker.
  [[ $_evalcell_pid == "$$" && ${_evalcell_marker-} ]] || { builtin enable exit && builtin exit "$1"; }
  [[ $_evalcell_phase == running ]] || builtin return 0
  # After a failure the EXIT trap waits for the functions to end, as their local variables do, unless it needs their arguments.
  if [[ $_evalcell_on_exit && ! $_evalcell_is_stopping ]] &&
    [[ $_evalcell_in_error == 0 || ($_evalcell_keeps_arguments && ${#FUNCNAME[@]} -gt 3) ]]; then
    _evalcell_take_exit_trap
    _evalcell_status_before_trap=$1
    builtin local _evalcell_code=$1
    builtin shift
    \eval '{ _evalcell_watch_errors; _evalcell_return "$_evalcell_code" && :; '"$_evalcell_source; }" 2>&247 && :
    builtin set -- "${_evalcell_trap_is_unfinished:+$?}"
    builtin set -- "${1:-$_evalcell_code}"
  fi
  _evalcell_relax
  _evalcell_leaves_with=$1 _evalcell_phase=leaving
  # Before Bash 5, removing that trap makes the signal fatal.
  [[ $_evalcell_version -lt 500 && ! $(builtin trap -p INT) ]] || builtin trap - INT
  builtin kill -INT "$$"
  :
}

exit() {
  {
    builtin local "_evalcell_code=${1:-${_evalcell_status_before_trap:-$?}}"
    [[ ${_evalcell_code#[-+]} && ${_evalcell_code#[-+]} != *[!0-9]* ]] || _evalcell_code=2
    [[ $_evalcell_code == [-+]* ]] || _evalcell_code=10#$_evalcell_code
    _evalcell_has_exited=true _evalcell_failed_command="exit${1+ $1}"
    _evalcell_leave "$((_evalcell_code & 255))" ${_evalcell_arguments+"${_evalcell_arguments[@]}"}
  } 247>&2 2>/dev/null
}

# The driver needs `execfail`, so a cell sees its own value of that only here.
_evalcell_wants_execfail=''
shopt() {
  { [[ ! ${_evalcell_marker-} || $_evalcell_wants_execfail ]] || builtin shopt -u execfail; } 2>/dev/null
  builtin shopt "$@" && { :; } 2>/dev/null
  { _evalcell_after_shopt "$?" || builtin return; } 2>/dev/null
}

_evalcell_after_shopt() {
  [[ ${_evalcell_marker-} ]] || builtin return "$1"
  if builtin shopt -q execfail; then _evalcell_wants_execfail=1; else _evalcell_wants_execfail=''; fi
  builtin shopt -s execfail
  _evalcell_allow_lastpipe
  builtin return "$1"
}

# Bash ignores `lastpipe` while it has job control, which a script has not.
_evalcell_gave_up_jobs=''
_evalcell_allow_lastpipe() {
  if builtin shopt -q lastpipe; then
    [[ $- != *m* ]] || { _evalcell_gave_up_jobs=1 && builtin set +m; }
  elif [[ $_evalcell_gave_up_jobs ]]; then
    _evalcell_gave_up_jobs='' && builtin set -m
  fi
}

# Runs the `exit` command that follows the count of its caller's arguments and those, which a function can't see.
_evalcell_exit_within() {
  builtin local _evalcell_before=$? _evalcell_arguments
  _evalcell_arguments=("${@:2:$1}")
  builtin shift "$(($1 + 2))"
  _evalcell_return "$_evalcell_before" && :
  \exit "$@"
}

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
  builtin local _evalcell_call_id=$((_evalcell_pid * 1000000 + ++_evalcell_calls % 1000000)) _evalcell_result _evalcell_text
  builtin local _evalcell_file="$_evalcell_folder/$_evalcell_call_id"
  builtin printf '%s\0%s' "$1" "${2-}" 2>&247 >|"$_evalcell_file.call" || builtin return 1
  builtin command -p mkfifo "$_evalcell_file.done" 2>&247 || builtin return 1
  {
    _evalcell_send "{\"call\":{\"id\":$_evalcell_call_id,\"via\":\"name\",\"name\":\"\"}}"
    builtin local LC_ALL=C TMOUT='' IFS=''
    builtin read -r -u 248 _evalcell_result
    builtin read -r -u 249 _evalcell_text || :
  } 248<>"$_evalcell_file.done" 249<"$_evalcell_file.call"
  [[ $_evalcell_result == 0 ]] || { builtin printf '%s\n' "$_evalcell_text" >&247 && builtin return 1; }
  builtin printf '%s\n' "$_evalcell_text"
}

# The end of a script. Its jobs would outlive it, but they end with the kernel, so they get two seconds.
_evalcell_finish() {
  builtin local _evalcell_code=$? _evalcell_tries
  for ((_evalcell_tries = 0; _evalcell_tries < 100; _evalcell_tries++)); do
    # `jobs` does not list a process substitution.
    [[ $(builtin jobs -rp) ]] || builtin kill -0 "${!-}" || builtin break
    builtin command -p sleep 0.02
  done
  [[ ! $(builtin jobs -rp) ]] ||
    builtin echo 'note: background jobs were still running, and were ended. Use `wait` to let them finish.' >&247
  # It prints `trap -- COMMAND EXIT`.
  builtin eval "builtin set -- $(builtin trap -p EXIT)"
  _evalcell_take_exit_trap
  _evalcell_return "$_evalcell_code" && :
  builtin eval "${3-}" 2>&247 || :
}

# It is sourced, so that cells declare global variables, and the shell does not announce their jobs.
# The argument of `:` hides it from a cell's DEBUG trap.
# It repeats itself, since a cell's `break` would leave a real loop.
printf -v _evalcell_loop '_evalcell_next "$?"; \\eval "$_evalcell_command" && : _evalcell_; %.0s' {1..32}
_evalcell_loop+='_evalcell_loop_status=$?' _evalcell_loop_status=''
# A `return` that no alias could catch, such as `$word`, has left the loop before its end.
_evalcell_after_loop() {
  builtin set -- "$_evalcell_loop_status"
  _evalcell_loop_status=''
  [[ $1 ]] || builtin echo "$_evalcell_bad_return" >&252
  builtin return "${1:-2}"
}
# After a cell is left, the shell reads its next line of input. So there is always another.
_evalcell_line='_evalcell_resume "$?"; \builtin . /dev/stdin <<<"$_evalcell_loop"; \eval "${_evalcell_unsourced:-_evalcell_after_loop}" && :'
_evalcell_resume() {
  _evalcell_end "$1"
  command exec <<<"$_evalcell_line"$'\n'"$_evalcell_line"$'\n'"$_evalcell_line"
}

# With `state_dir`, the host puts state.sh here.

# A cell may remove every function that it can list.
# shellcheck disable=SC2046
readonly -f $(compgen -A function _evalcell_)
_evalcell_read _evalcell_marker
_evalcell_read _evalcell_folder
_evalcell_read _evalcell_is_script
_evalcell_read _evalcell_watched_code
_evalcell_send "{\"ready\":{\"wire\":2,\"pid\":$$,\"version\":\"${BASH_VERSION%%(*}\"}}"
_evalcell_resume 0
