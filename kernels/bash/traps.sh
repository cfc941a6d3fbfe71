# shellcheck shell=bash disable=SC2016,SC2064,SC2154
# The traps of the Bash kernel, and how a cell's own share their signals. The host puts this before driver.sh.

# The loop calls `eval` where `set -e` can't end the shell, so this trap does its work.
_evalcell_on_error=''
_evalcell_watch_errors() {
  # Only a redirection is expanded before the DEBUG trap fires.
  builtin local _evalcell_before='{ _evalcell_note_error "$?" "$BASH_COMMAND" "${PIPESTATUS[@]}" && :; } 2>/dev/null 247>&$((_evalcell_in_error = 2))'
  if [[ $_evalcell_on_error ]]; then
    _evalcell_before+='; if { [[ ! $_evalcell_is_fatal ]] && _evalcell_has_error_trap; } 2>/dev/null; then'
    _evalcell_before+=' { _evalcell_return "$_evalcell_failure" && :; } 2>/dev/null; '
    _evalcell_before+=${_evalcell_on_error//PIPESTATUS/_evalcell_statuses}$'\n\nfi'
  fi
  builtin trap -- "$_evalcell_before"$'\n{ _evalcell_after_error ${1+"$@"}; } 247>&2 2>/dev/null' ERR
}

_evalcell_note_error() {
  _evalcell_failure=$1 _evalcell_statuses=("${@:3}")
  [[ $- != *e* || $_evalcell_trap_is_unfinished ]] || _evalcell_failed_command=$2
  # A script ends if `exec` can't run its program, even in a cell that is not watched.
  _evalcell_is_fatal=''
  [[ $2 != 'exec '* || $1 != 12[67] || $# != 3 || $_evalcell_wants_execfail ]] || _evalcell_is_fatal=1
  [[ $# != 3 ]] || ! _evalcell_was_fatal "$1" || _evalcell_is_fatal=1
}

# The driver needs `set -E`. Unless a cell wants that too, its trap must not fire in new functions and subshells.
_evalcell_has_errtrace=''
_evalcell_trap_place='' _evalcell_outer_trap=('' '')
_evalcell_has_error_trap() {
  _evalcell_find_place
  [[ $_evalcell_trap_place == "$_evalcell_place"* || $_evalcell_has_errtrace ]]
}

# After `set +E`, `set -e` would not end a function.
_evalcell_keep_errtrace() {
  [[ $- == *E* ]] || _evalcell_has_errtrace=''
  builtin set -E
}

# The subshell's level and the running functions, of which the outermost is first.
_evalcell_find_place() {
  builtin local _evalcell_caller
  _evalcell_place=''
  for _evalcell_caller in "${FUNCNAME[@]}"; do
    case $_evalcell_caller in
      _evalcell_* | exit | source | trap) ;;
      *) _evalcell_place="$_evalcell_caller $_evalcell_place" ;;
    esac
  done
  _evalcell_place="$BASH_SUBSHELL $_evalcell_place"
}

# A function that removes its own trap brings back its caller's.
_evalcell_set_error_trap() {
  _evalcell_has_error_trap || _evalcell_outer_trap=("$_evalcell_on_error" "$_evalcell_trap_place")
  _evalcell_on_error=$1 _evalcell_trap_place=$_evalcell_place
  if [[ ! $1 && ! $_evalcell_has_errtrace && ${_evalcell_outer_trap[1]} != "$_evalcell_place"* ]]; then
    _evalcell_on_error=${_evalcell_outer_trap[0]} _evalcell_trap_place=${_evalcell_outer_trap[1]}
  fi
  _evalcell_watch_errors
}

_evalcell_after_error() {
  [[ $- != *e* && ! $_evalcell_is_stopping$_evalcell_is_fatal ]] || _evalcell_leave "$_evalcell_failure" "$@"
  _evalcell_in_error=0
  _evalcell_unexport
}

# The host sends SIGURG until the cell stops. To leave from one trap inside the ERR trap would turn that off for good.
# So the first signal has the next command leave, and a later one ends a command that waits.
_evalcell_on_stop='{ _evalcell_heed; _evalcell_is_stopping=1; builtin trap "{ _evalcell_heed; } 2>/dev/null" DEBUG; } 2>/dev/null'
_evalcell_heed() {
  [[ ! $_evalcell_is_stopping || $_evalcell_in_error != 0 ]] || _evalcell_leave 130
}

# An interactive shell ignores SIGTERM, by which a script's subshell ends the whole script.
_evalcell_on_term='{ _evalcell_leave 143; } 247>&2 2>/dev/null'

# Puts a cell's own ERR trap beside that one, and notes its EXIT trap.
trap() {
  if { _evalcell_is_listing "$@"; } 2>/dev/null; then
    { _evalcell_list_traps "$@"; } 247>&2 2>/dev/null || builtin return
    builtin return 0
  fi
  { ! _evalcell_sets_debug "$@" || builtin set -- -- "$_evalcell_debug_guard${*:$#-1:1}"$'\n;; esac' DEBUG; } 2>/dev/null
  builtin trap "$@" || builtin return
  { [[ ! ${_evalcell_marker-} ]] || _evalcell_note_traps "$@"; } 2>/dev/null
}

# A cell's DEBUG trap must not fire for the driver's commands.
_evalcell_on_debug=''
_evalcell_debug_guard='case $_evalcell_phase$_evalcell_in_error:${FUNCNAME[0]-}:$BASH_COMMAND in *:trap:* | *_evalcell_*) ;; running0:*) '
_evalcell_sets_debug() {
  [[ ${1-} != -- ]] || builtin shift
  [[ ${_evalcell_marker-} && $# == 2 && $1 == [!-]* && $2 == DEBUG ]]
}

_evalcell_is_listing() {
  [[ ${_evalcell_marker-} && ${1--p} == -p ]]
}

# Shows the cell's ERR trap in the place of the driver's traps. Only the shell knows how it quotes one.
_evalcell_list_traps() {
  builtin local _evalcell_text _evalcell_signal _evalcell_ours _evalcell_own=''
  _evalcell_text=$(builtin trap "$@" 2>&247 && builtin echo .) || builtin return
  for _evalcell_signal in URG TERM DEBUG; do
    _evalcell_ours=$(builtin trap -p "$_evalcell_signal")$'\n'
    [[ $_evalcell_ours != *'{ _evalcell_'* ]] || _evalcell_text=${_evalcell_text/"$_evalcell_ours"/}
  done
  _evalcell_ours=$(builtin trap -p ERR)$'\n'
  if [[ $_evalcell_ours == *_evalcell_note_error* && $_evalcell_text == *"$_evalcell_ours"* ]]; then
    [[ ! $_evalcell_on_error ]] || _evalcell_own=$(builtin trap -- "$_evalcell_on_error" ERR && builtin trap -p ERR)$'\n'
    _evalcell_text=${_evalcell_text%%"$_evalcell_ours"*}$_evalcell_own${_evalcell_text#*"$_evalcell_ours"}
  fi
  builtin printf %s "${_evalcell_text%.}"
}

# A cell's RETURN trap must not fire as the driver's functions return, or in one that inherits it only for the watch.
_evalcell_return_guard='case $_evalcell_trace:${FUNCNAME[1]+in}:${FUNCNAME[0]-} in on:in:* | *:trap | *:_evalcell_*) ;; *) '

_evalcell_note_traps() {
  [[ ${1-} != -- ]] || builtin shift
  [[ ${1--p} != -[lpP]* ]] || builtin return 0
  builtin local _evalcell_action='' _evalcell_signal
  if (($# > 1)); then
    [[ $1 == - ]] || _evalcell_action=$1
    builtin shift
  fi
  for _evalcell_signal; do
    case $_evalcell_signal in
      [Ee][Rr][Rr]) _evalcell_set_error_trap "$_evalcell_action" ;;
      0 | [Ee][Xx][Ii][Tt] | SIGEXIT) _evalcell_on_exit=$_evalcell_action ;;
      15 | *[Tt][Ee][Rr][Mm]) [[ $(builtin trap -p TERM) || $BASH_SUBSHELL != 0 ]] || builtin trap -- "$_evalcell_on_term" TERM ;;
      [Dd][Ee][Bb][Uu][Gg]) _evalcell_on_debug=$_evalcell_action _evalcell_is_watching='' && _evalcell_give_back_trace '' ;;
      RETURN) [[ ! $_evalcell_action ]] || { builtin trap -- "$_evalcell_return_guard$_evalcell_action"$'\n;; esac' RETURN && _evalcell_give_back_trace off; } ;;
    esac
  done
}
# Any other function has its own DEBUG and RETURN traps.
declare -ft trap _evalcell_list_traps _evalcell_note_traps
