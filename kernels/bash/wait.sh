# shellcheck shell=bash disable=SC2154,SC2329
# Stand-ins for `wait` and `jobs`, which also know the jobs that jobs.sh remembers.

# It needs `wait -p`, from Bash 5.1.
_evalcell_follow_jobs() {
  builtin set -- "$_evalcell_source"$'\n'"$_evalcell_other_code"
  [[ $1 == *'wait -'* || $1 == *'wait '*%* || $1 == *'jobs -p'* ]] || builtin return 0
  ((_evalcell_version > 500)) && ! builtin declare -F wait >/dev/null || builtin return 0
  builtin local -
  builtin set +a
  _evalcell_follows_jobs='wait'
  # The shell's own runs with the cell's stderr, since a signal's trap may interrupt it.
  wait() {
    { builtin local _evalcell_arguments_of_wait _evalcell_ids _evalcell_any _evalcell_variable _evalcell_ended _evalcell_ended_early; } 2>/dev/null
    { _evalcell_before_wait "$@" && :; } 2>/dev/null
    builtin wait "${_evalcell_arguments_of_wait[@]}" && { :; } 2>/dev/null
    { _evalcell_after_wait "$?" || builtin return; } 2>/dev/null
  }
  _evalcell_waits_for_listed_jobs "$1" && ! builtin declare -F jobs >/dev/null || builtin return 0
  _evalcell_follows_jobs='wait jobs'
  jobs() {
    { [[ $* != -p ]] || _evalcell_print_forgotten; } 2>/dev/null
    builtin jobs "$@"
  }
}

# In a pipeline, only the shell's own `jobs` sees any, so there no function may stand in for it.
_evalcell_waits_for_listed_jobs() {
  builtin local LC_ALL=C _evalcell_code="$1"
  [[ $_evalcell_code == *'wait '* && $_evalcell_code == *'jobs -p'* ]] || builtin return 1
  while [[ $_evalcell_code == *jobs* ]]; do
    _evalcell_code=${_evalcell_code#*jobs}
    [[ ${_evalcell_code%%[\)\`\;$'\n']*} != *\|* ]] || builtin return 1
  done
}

_evalcell_print_forgotten() {
  builtin local _evalcell_job
  _evalcell_read_jobs
  for _evalcell_job in "${_evalcell_unwaited[@]}"; do
    # In a command substitution, a script too has only the latest of them.
    [[ $BASHPID == "$_evalcell_follower" || $_evalcell_job == *:${!-} ]] || builtin continue
    _evalcell_is_listed "$_evalcell_job" || ! _evalcell_has_ended "$_evalcell_job" || builtin echo "${_evalcell_job#*:}"
  done
}

# Whether a job is among some ids, or there are none.
_evalcell_is_meant() {
  builtin local _evalcell_one
  for _evalcell_one in "${@:2}"; do
    [[ :$1: != *":$_evalcell_one:"* ]] || builtin return 0
  done
  (($# == 1))
}

# Adds the id of the job that a word such as `%1` names to the caller's list. Any other word is added as it is.
_evalcell_add_id() {
  builtin local _evalcell_job=''
  case $1 in
    % | %% | %+) ((! ${#_evalcell_unwaited[@]})) || _evalcell_job=${_evalcell_unwaited[-1]} ;;
    %0* | %*[!0-9]*) ;;
    %*) _evalcell_job=${_evalcell_unwaited[${1#%}]-} ;;
  esac
  _evalcell_job=${_evalcell_job#*:}
  _evalcell_ids+=("${_evalcell_job:-$1}")
}

# Turns a `wait -n` into a wait for one job, if one that it means has ended and left the shell's list.
_evalcell_find_ended() {
  builtin local _evalcell_job
  for _evalcell_job in ${_evalcell_any:+"${_evalcell_unwaited[@]}"}; do
    _evalcell_is_meant "$_evalcell_job" "${_evalcell_ids[@]}" || builtin continue
    if ! _evalcell_is_listed "$_evalcell_job" && _evalcell_has_ended "$_evalcell_job"; then
      _evalcell_any='' _evalcell_ended_early=${_evalcell_job#*:} _evalcell_ids=("${_evalcell_job#*:}")
      builtin return 0
    fi
  done
  builtin return 1
}

# Makes the arguments for the shell's own `wait`.
_evalcell_before_wait() {
  builtin local - OPTIND=1 OPTARG _evalcell_flag _evalcell_force='' _evalcell_job
  builtin set +aT
  _evalcell_arguments_of_wait=("$@") _evalcell_ids=() _evalcell_any='' _evalcell_variable='' _evalcell_ended_early=''
  # `declare -f` can carry these functions to another shell, which has no marker.
  [[ ${_evalcell_marker-} ]] || builtin return
  [[ $_evalcell_follower == "$BASHPID" ]] || _evalcell_unwaited=()
  while builtin getopts :fnp: _evalcell_flag; do
    case $_evalcell_flag in
      n) _evalcell_any=-n ;;
      p) _evalcell_variable=$OPTARG ;;
      f) _evalcell_force=-f ;;
      *) _evalcell_ids=(none) && builtin return ;;
    esac
  done
  # Beside a cell's own DEBUG or RETURN trap, the watch may not have seen the latest ones.
  _evalcell_note_jobs
  for _evalcell_job in "${@:OPTIND}"; do _evalcell_add_id "$_evalcell_job"; done
  _evalcell_read_jobs
  _evalcell_find_ended
  _evalcell_arguments_of_wait=(${_evalcell_any:+-n} ${_evalcell_force:+-f} -p _evalcell_ended "${_evalcell_ids[@]}")
}

# Forgets the jobs that it has taken, and returns its status.
_evalcell_after_wait() {
  builtin local - _evalcell_job
  builtin set +aT
  # The shell may have passed over a job that it still listed, since it had announced its end.
  _evalcell_listed_jobs=''
  if [[ $1 == 127 && ! ${_evalcell_ended-} ]] && _evalcell_find_ended; then
    builtin wait "$_evalcell_ended_early"
    builtin set -- "$?"
  fi
  # Bash 5.1 does not name a job that it has forgotten.
  _evalcell_ended=${_evalcell_ended:-$_evalcell_ended_early}
  if [[ $_evalcell_variable && $_evalcell_ended ]]; then
    builtin printf -v "$_evalcell_variable" %s "$_evalcell_ended"
  elif [[ $_evalcell_variable ]]; then
    builtin unset -v "$_evalcell_variable"
  fi
  # With no ids, a plain `wait` has taken every job, and `wait -n` only the one that ended. A signal may have cut it short.
  [[ ! $_evalcell_any ]] || _evalcell_ids=(none)
  for _evalcell_job in "${!_evalcell_unwaited[@]}"; do
    ! _evalcell_is_meant "${_evalcell_unwaited[_evalcell_job]}" "${_evalcell_ids[@]}" ${_evalcell_ended:+"$_evalcell_ended"} ||
      ! _evalcell_has_ended "${_evalcell_unwaited[_evalcell_job]}" || builtin unset -v "_evalcell_unwaited[$_evalcell_job]"
  done
  builtin return "$1"
}
