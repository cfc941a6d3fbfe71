# shellcheck shell=bash disable=SC2016,SC2154
# `set`, `exec` and jobs act otherwise in this shell than in a script, and no function can stand in for the first two.
# A DEBUG trap sees them. It adds tens of microseconds to each command, so only a cell that may need it is watched.

# The host sets the first two for each cell, and the pattern once. See src/lang/bash/idioms.rs.
_evalcell_is_watched='' _evalcell_sourced='' _evalcell_watched_code=''
# Some cell may have defined a function that needs the watch.
_evalcell_has_read_code=''
# The functions and the files that this cell may run.
_evalcell_other_code=''
_evalcell_is_watching='' _evalcell_borrows_trace=''
# `set` or `exec`, if that has just run, and `$!` from before it.
_evalcell_previous_word='' _evalcell_previous_job=''

_evalcell_needs_watch() {
  builtin local _evalcell_callable
  _evalcell_callable=() _evalcell_other_code=''
  [[ ! $_evalcell_has_read_code ]] || _evalcell_find_callable
  [[ $_evalcell_is_watched$_evalcell_sourced${_evalcell_callable-} ]] || builtin return 1
  _evalcell_has_read_code=1
  # It comes before any process starts, which would make the shell forget the jobs that have ended.
  [[ $_evalcell_follows_jobs ]] || _evalcell_adopt_jobs
  [[ $_evalcell_sourced${_evalcell_callable-} ]] || builtin return 0
  _evalcell_other_code=$(_evalcell_print_other_code) || builtin return 0
  [[ $_evalcell_is_watched ]] || builtin command -p grep -aEq -e "$_evalcell_watched_code" <<<"$_evalcell_other_code"
}

# Lists the cells' own functions, if this cell names one. That one may call any other.
_evalcell_find_callable() {
  builtin local LC_ALL=C TMOUT='' _evalcell_function _evalcell_is_named=''
  builtin compgen -A function -X '_evalcell*' >|"$_evalcell_folder/functions"
  while IFS='' builtin read -r _evalcell_function; do
    [[ ' exit shopt tools trap ' != *" $_evalcell_function "* ]] || builtin continue
    _evalcell_callable+=("$_evalcell_function")
    [[ " $_evalcell_source " != *[!A-Za-z0-9_]"$_evalcell_function"[!A-Za-z0-9_]* ]] || _evalcell_is_named=1
  done <"$_evalcell_folder/functions"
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
  [[ $_evalcell_follows_jobs ]] || _evalcell_follow_jobs "$_evalcell_source"$'\n'"$_evalcell_other_code"
  [[ ! $1 ]] || builtin return 0
  # With this option, functions and subshells inherit the trap.
  [[ $- == *T* ]] || { _evalcell_borrows_trace=1 && builtin set -T; }
  _evalcell_is_watching=1 _evalcell_previous_word=''
  builtin trap '{ _evalcell_watch "${PIPESTATUS[*]-}" "$#" ${1+"${@:1:9}" "${!#}"} "$_"; } 247>&2 2>/dev/null' DEBUG
}

_evalcell_give_back_trace() {
  [[ ! $_evalcell_borrows_trace ]] || { _evalcell_borrows_trace='' && builtin set +T; }
}

# It runs before each command. It is given the statuses of the last one, the count of the positional parameters, the
# first nine and the last of those, and `$_`, which thus stays as it was.
_evalcell_watch() {
  [[ ! $_evalcell_follows_jobs ]] || _evalcell_note_jobs
  [[ $_evalcell_previous_word || $BASH_COMMAND == *'set '* || $BASH_COMMAND == *'exec '* ]] || builtin return 0
  [[ $_evalcell_phase$_evalcell_in_error == running0 && ${FUNCNAME[1]-} != _evalcell_* ]] || builtin return 0
  case $_evalcell_previous_word in
    set) _evalcell_after_set "${@:$#-1}" ;;
    exec) [[ $1 != 12[67] || ${!-} != "$_evalcell_previous_job" || $_evalcell_wants_execfail ]] || _evalcell_leave "$1" ;;
  esac
  builtin local _evalcell_words="$BASH_COMMAND"
  _evalcell_drop_prefixes
  _evalcell_previous_word=${_evalcell_words%% *} _evalcell_previous_job=${!-}
  [[ $_evalcell_previous_word == set || $_evalcell_previous_word == exec ]] || _evalcell_previous_word=''
  [[ $_evalcell_previous_word != set ]] || _evalcell_before_set "${@:3:$2 < 9 ? $2 : 9}"
  # Cells often source a file under `set -a`.
  builtin export -n _evalcell_previous_word _evalcell_previous_job _evalcell_has_errtrace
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

# It has the caller's positional parameters. It expands the words up to the first whose expansion may have an effect.
_evalcell_before_set() {
  builtin local _evalcell_options="$-"
  _evalcell_words="${_evalcell_words%% -- *} "
  _evalcell_words=${_evalcell_words%%[\(\`\<\>=?]*}
  _evalcell_words=${_evalcell_words%%++*}
  builtin set +u
  builtin eval "_evalcell_check_options ${_evalcell_words% *}"
  [[ $_evalcell_options != *u* ]] || builtin set -u
}

# The last word of `set` is known now. It was an option unless it has become the last positional parameter.
_evalcell_after_set() {
  # A subshell that began with that option off has no ERR trap.
  [[ $- == *E* ]] || { _evalcell_keep_errtrace && _evalcell_watch_errors; }
  [[ $1 == "$2" ]] || _evalcell_check_options set "$2"
  [[ ! $_evalcell_borrows_trace ]] || builtin set -T
}

# Its arguments are the words of a `set` command.
_evalcell_check_options() {
  builtin shift
  while [[ ${1-} == [-+][A-Za-z]* ]]; do
    [[ $1 != -*n* && "$1 ${2-}" != -*o\ noexec ]] ||
      { builtin echo 'A cell cannot use set -n. Use bash -n FILE.' >&247 && _evalcell_leave 2; }
    [[ $1 != -*E* && "$1 ${2-}" != -*o\ errtrace ]] || _evalcell_has_errtrace=yes
    [[ $1 != -*T* && "$1 ${2-}" != -*o\ functrace ]] || _evalcell_borrows_trace=''
    [[ $1 != *o ]] || builtin shift
    builtin shift || builtin break
  done
}
