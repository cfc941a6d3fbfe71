# shellcheck shell=bash disable=SC2016,SC2154
# Some commands act otherwise in this shell than in a script, and no function can stand in for them. A DEBUG trap sees
# them, for commands.sh, unset.sh and jobs.sh. It makes each command slower, so it is on only where it is needed.

# The host sets the first three for each cell, and the pattern once. See src/lang/bash/idioms.rs.
_evalcell_is_watched='' _evalcell_sourced='' _evalcell_sources_left='' _evalcell_watched_code=''
# Some cell may have defined a function that needs the watch.
_evalcell_has_read_code=''
# The functions and the files that this cell may run.
_evalcell_other_code=''
_evalcell_is_watching=''
# What the watch wants of `set -T`: on, off, or nothing if a cell has chosen.
_evalcell_trace=''

_evalcell_needs_watch() {
  builtin local _evalcell_callable _evalcell_nests="$_evalcell_sourced"
  _evalcell_callable=() _evalcell_other_code=''
  [[ $_evalcell_source != *'eval '* ]] || _evalcell_nests=1
  [[ ! $_evalcell_has_read_code ]] || _evalcell_find_callable
  [[ $_evalcell_is_watched$_evalcell_nests${_evalcell_callable-} ]] || builtin return 1
  _evalcell_has_read_code=1
  # It comes before any process starts, which would make the shell forget the jobs that have ended.
  [[ $_evalcell_follows_jobs ]] || _evalcell_adopt_jobs
  [[ ! $_evalcell_sourced${_evalcell_callable-} ]] || _evalcell_other_code=$(_evalcell_print_other_code) || builtin return 0
  _evalcell_unexport
  [[ $_evalcell_is_watched ]] || { [[ $_evalcell_nests ]] && _evalcell_forbids_unset; } ||
    { [[ $_evalcell_other_code ]] && builtin command -p grep -aEq -e "$_evalcell_watched_code" <<<"$_evalcell_other_code"; }
}

_evalcell_forbids_unset() {
  [[ $- == *u* ]] ||
    builtin command -p grep -aEq 'set [^;&|#]*(-[A-Za-z]*u|nounset)|[$][{][A-Za-z0-9_]+:?[?]' <<<"$_evalcell_source$_evalcell_other_code"
}

# Lists the cells' own functions, if this cell names one. That one may call any other.
_evalcell_find_callable() {
  builtin local LC_ALL=C TMOUT='' _evalcell_function _evalcell_is_named=''
  _evalcell_capture compgen -A function -X '_evalcell*'
  while IFS='' builtin read -r _evalcell_function; do
    [[ $_evalcell_function && ' exit shopt tools trap ' != *" $_evalcell_function "* ]] || builtin continue
    _evalcell_callable+=("$_evalcell_function")
    [[ " $_evalcell_source " != *[!A-Za-z0-9_]"$_evalcell_function"[!A-Za-z0-9_]* ]] || _evalcell_is_named=1
  done <<<"$_evalcell_output"
  [[ $_evalcell_is_named ]] || _evalcell_callable=()
}

# It fails if a file's name is computed, or the file is not there yet.
_evalcell_print_other_code() {
  builtin local TMOUT='' _evalcell_path
  [[ ! ${_evalcell_callable-} ]] || builtin declare -f -- "${_evalcell_callable[@]}"
  [[ ! $_evalcell_sourced ]] || while IFS='' builtin read -r _evalcell_path; do
    [[ -f $_evalcell_path && $_evalcell_path != /dev/* ]] || builtin return 1
    builtin command -p head -c 1000000 -- "$_evalcell_path"
    builtin echo
  done <<<"$_evalcell_sourced"
}

# Its argument is the cell's own DEBUG trap, which stays.
_evalcell_start_watching() {
  _evalcell_follow_jobs
  [[ ! $1 ]] || builtin return 0
  # With this option, functions and subshells inherit the trap.
  [[ $- == *T* ]] || { _evalcell_trace=on && builtin set -T; }
  _evalcell_is_watching=1 _evalcell_pending=''
  # Each last argument keeps `$_` as it was. Only the second call pays for a copy of the positional parameters.
  builtin trap '{ _evalcell_watch "${PIPESTATUS[*]-}" "$#" "$_"; } 2>/dev/null ||
    { _evalcell_inspect ${1+"$@"} "$_" || : "$_"; } 247>&2 2>/dev/null' DEBUG
}

# Turns the option off if the watch has turned it on. Its argument is what the watch wants from now on.
_evalcell_give_back_trace() {
  [[ ! $_evalcell_trace ]] || { _evalcell_trace=$1 && builtin set +T; }
}

# It runs before each command, with the statuses of the last one and the count of the positional parameters.
# It fails if `_evalcell_inspect` must look at either command.
_evalcell_watch() {
  # Under `set -x`, each of its commands would expand PS4, which may run a program.
  builtin local _evalcell_options="$-" _evalcell_code=0
  builtin set +x
  # A function's `local -` may have turned it on again.
  [[ $_evalcell_trace != off ]] || builtin set +T
  [[ ! $_evalcell_follows_jobs ]] || _evalcell_note_jobs
  case $_evalcell_phase$_evalcell_in_error:${FUNCNAME[1]-}:$BASH_COMMAND in
    running0:_evalcell_* | *:_evalcell_next\ * | *:\ _evalcell_) ;;
    running0:*)
      [[ ! $_evalcell_sources_left ]] || _evalcell_count_sources
      ! _evalcell_needs_inspection "$2" || _evalcell_last_statuses=$1 _evalcell_code=1
      ;;
  esac
  [[ $_evalcell_options != *x* ]] || builtin set -x
  builtin return "$_evalcell_code"
}

# Once the cell's last `source` has ended, what that has defined shows whether the watch is still needed.
_evalcell_count_sources() {
  ((${#FUNCNAME[@]} == 3)) || builtin return 0
  if [[ $BASH_COMMAND == 'source '* || $BASH_COMMAND == '. '* ]]; then
    ((_evalcell_sources_left--))
  elif [[ $_evalcell_sources_left == 0 && ! $_evalcell_pending ]]; then
    _evalcell_sources_left='' _evalcell_sourced=''
    if _evalcell_needs_watch; then _evalcell_follow_jobs; else builtin trap - DEBUG && _evalcell_give_back_trace ''; fi
  fi
  _evalcell_unexport
}
