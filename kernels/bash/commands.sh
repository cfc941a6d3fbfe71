# shellcheck shell=bash disable=SC2016,SC2154
# What the watch does before and after a command, so that it acts as in a script.

# What the command that has just run was, if it needs a second look: set, exec or unset. And `$!` from before it.
_evalcell_pending='' _evalcell_previous_job='' _evalcell_last_statuses=''
# The depth of the calls at that command, if not all its words could be expanded beforehand.
_evalcell_unforeseen_depth=''

# Its argument is the count of the positional parameters.
_evalcell_needs_inspection() {
  _evalcell_may_read_unset "$1" && builtin return
  [[ $_evalcell_pending || $BASH_COMMAND == *'set '* || $BASH_COMMAND == *'exec '* || $BASH_COMMAND == 'shopt -'* ]] || builtin return
  _evalcell_expanded_text=''
}

# It is given the positional parameters, and then `$_`.
_evalcell_inspect() {
  case $_evalcell_pending in
    set) _evalcell_after_set "${@:$# > 1 ? $# - 1 : 1}" ;;
    *) ! _evalcell_was_fatal "$_evalcell_last_statuses" || _evalcell_leave "$_evalcell_last_statuses" ;;
  esac
  builtin local _evalcell_words="$BASH_COMMAND"
  _evalcell_drop_prefixes
  _evalcell_pending='' _evalcell_previous_job=${!-} _evalcell_unforeseen_depth=''
  if [[ $_evalcell_expanded_text ]] && _evalcell_fails_to_expand "${@:1:$#-1}"; then
    _evalcell_pending='unset'
  else
    case $_evalcell_words in
      'set '[-+]o | 'shopt -'*o*) _evalcell_pending='set' && _evalcell_hide_options ;;
      'exec '[\<\>\{\&]* | 'exec '[0-9]*[\<\>]*) ;;
      'set '* | 'exec '*) _evalcell_pending=${_evalcell_words%% *} && _evalcell_foresee "${@:1:$#-1}" ;;
    esac
  fi
  _evalcell_unexport
}

# Whether a script would have ended at the command that has just run, given its statuses.
_evalcell_was_fatal() {
  [[ ${!-} == "$_evalcell_previous_job" ]] &&
    [[ $_evalcell_pending$1 == unset1 || ($_evalcell_pending$1 == exec12[67] && ! $_evalcell_wants_execfail) ]]
}

# Takes `builtin`, `command` and plain assignments from the start of the command's words.
_evalcell_drop_prefixes() {
  while [[ $_evalcell_words == *' '* ]]; do
    case ${_evalcell_words%% *} in
      *=\"*\" | *=\'*\') ;;
      *[\"\'\(\`\\]*) builtin break ;;
      builtin | command | [A-Za-z_]*=*) ;;
      *) builtin break ;;
    esac
    _evalcell_words=${_evalcell_words#* }
  done
}

# Calls `_evalcell_before_set` or `_evalcell_before_exec` with the command's words, up to the first whose expansion may
# have an effect. It has the caller's positional parameters.
_evalcell_foresee() {
  builtin local _evalcell_options="$-" _evalcell_mark _evalcell_whole="${_evalcell_words%% -- *} "
  _evalcell_words=${_evalcell_whole%%\[[!@*]*}
  for _evalcell_mark in '(' '`' '<' '>' = '?' ++ RANDOM '${ ' '${|' @P; do
    _evalcell_words=${_evalcell_words%%"$_evalcell_mark"*}
  done
  [[ $_evalcell_words == "$_evalcell_whole" ]] || _evalcell_unforeseen_depth=${#FUNCNAME[@]}
  builtin set +u
  # The cut may have left a quote open.
  builtin eval "_evalcell_words=(${_evalcell_words% *})" || _evalcell_words=(none)
  [[ $_evalcell_options != *u* ]] || builtin set -u
  "_evalcell_before_$_evalcell_pending" "${_evalcell_words[@]:1}"
}

# Before Bash 5.2 a failed `exec` removes every trap, so afterwards nothing could end the cell.
_evalcell_before_exec() {
  [[ $_evalcell_version -lt 502 && ${1--} != -* && $BASH_COMMAND != *PATH=* && ! $_evalcell_wants_execfail ]] || builtin return 0
  builtin type -P "$1" >/dev/null || { builtin echo "bash: exec: $1: not found" >&247 && _evalcell_leave 127; }
}

_evalcell_before_set() {
  # Bash refuses the `i` of a saved `$-`, and with it all the rest.
  while [[ ${1-} == [-+][A-Za-z]* && $1 != *i* ]]; do
    # An interactive shell ignores that option, and would run the commands.
    [[ $1 != -*n* && "$1 ${2-}" != -*o\ noexec ]] ||
      { builtin echo 'A cell cannot use set -n. Use bash -n FILE.' >&247 && _evalcell_leave 2; }
    [[ $1 != -*E* && "$1 ${2-}" != -*o\ errtrace ]] || _evalcell_has_errtrace=yes
    [[ $1 != -*T* && "$1 ${2-}" != -*o\ functrace ]] || _evalcell_trace=''
    [[ $1 != *o ]] || builtin shift
    builtin shift || builtin break
  done
}

# A listing may be saved and run later, so it must not have the driver's options.
_evalcell_hide_options() {
  [[ $_evalcell_has_errtrace ]] || builtin set +E
  [[ ! $_evalcell_trace ]] || builtin set +T
}

# It is given the last positional parameter, if there is one, and the last word of `set`, which is known now.
_evalcell_after_set() {
  # A subshell that began with that option off has no ERR trap.
  [[ $- == *E* ]] || { _evalcell_keep_errtrace && _evalcell_watch_errors; }
  # After a return, that word is the call's.
  [[ $_evalcell_unforeseen_depth != "${#FUNCNAME[@]}" || ($# == 2 && $1 == "$2") ]] || _evalcell_before_set "${2-$1}"
  [[ $_evalcell_trace != on ]] || builtin set -T
}
