# shellcheck shell=bash disable=SC2154,SC2329
# A script's shell keeps a job that has ended until something waits for it. An interactive one forgets it at the next
# command, and keeps only its status, by its id. So for a cell that needs them, this remembers the ids.

_evalcell_follows_jobs='' _evalcell_lists_jobs='' _evalcell_undo_following=''

# It needs `wait -p`, from Bash 5.1.
_evalcell_follow_jobs() {
  ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] > 500)) && ! builtin declare -F wait jobs >/dev/null || builtin return 0
  # Each is the id of a job's first process, a colon, and that of its last, which has its status.
  _evalcell_unwaited=() _evalcell_follower=$$ _evalcell_latest_job=${!-}
  _evalcell_read_jobs
  _evalcell_known_jobs=$_evalcell_listed_jobs
  _evalcell_undo_following='builtin unset -f wait jobs'
  # Functions must inherit the DEBUG trap, unless that would give them a RETURN trap too.
  [[ $- == *T* || $_evalcell_source == *RETURN* ]] || { _evalcell_undo_following+='; builtin set +T' && builtin set -T; }
  wait() {
    { _evalcell_wait "$@"; } 247>&2 2>/dev/null || builtin return
  }
  [[ ! $_evalcell_lists_jobs ]] || jobs() {
    { [[ $* != -p ]] || _evalcell_print_forgotten; } 2>/dev/null
    builtin jobs "$@"
  }
}

# A command substitution would make the shell forget more of them.
_evalcell_read_jobs() {
  builtin local REPLY TMOUT=''
  builtin jobs -p >|"$_evalcell_folder/jobs.$BASHPID"
  builtin read -r -d '' <"$_evalcell_folder/jobs.$BASHPID" || :
  _evalcell_listed_jobs=" ${REPLY//$'\n'/ } "
}

# It runs before each command.
_evalcell_note_jobs() {
  [[ $_evalcell_undo_following && ${!-} != "$_evalcell_latest_job" ]] || builtin return 0
  builtin local IFS=' ' _evalcell_job _evalcell_new
  _evalcell_new=()
  [[ $_evalcell_follower == "$BASHPID" ]] || _evalcell_unwaited=() _evalcell_follower=$BASHPID
  _evalcell_latest_job=$!
  _evalcell_read_jobs
  for _evalcell_job in $_evalcell_listed_jobs; do
    [[ $_evalcell_known_jobs == *" $_evalcell_job "* ]] || _evalcell_new+=("$_evalcell_job:$_evalcell_job")
  done
  _evalcell_known_jobs=$_evalcell_listed_jobs
  [[ ! ${_evalcell_new-} ]] || _evalcell_new[-1]=${_evalcell_new[-1]%:*}:$!
  _evalcell_unwaited+=("${_evalcell_new[@]}")
}

# Whether it has ended and left the shell's list, as last read. One that was disowned may still be running.
_evalcell_is_forgotten() {
  [[ $_evalcell_listed_jobs != *" ${1%:*} "* ]] && ! builtin kill -0 "${1#*:}"
}

_evalcell_print_forgotten() {
  builtin local _evalcell_job _evalcell_listed_jobs
  _evalcell_listed_jobs=" $(builtin jobs -p) "
  _evalcell_listed_jobs=${_evalcell_listed_jobs//$'\n'/ }
  for _evalcell_job in "${_evalcell_unwaited[@]}"; do
    ! _evalcell_is_forgotten "$_evalcell_job" || builtin echo "${_evalcell_job#*:}"
  done
}

# Whether a job is among some ids, or there are none.
_evalcell_is_meant() {
  builtin local IFS=' '
  (($# == 1)) || [[ " ${*:2} " == *" ${1%:*} "* || " ${*:2} " == *" ${1#*:} "* ]]
}

_evalcell_wait() {
  # `declare -f` can carry these functions to another shell, which has no marker.
  [[ ${_evalcell_marker-} ]] || { builtin wait "$@" 2>&247; builtin return; }
  builtin local OPTIND=1 OPTARG _evalcell_flag _evalcell_force='' _evalcell_any='' _evalcell_variable=''
  builtin local _evalcell_job _evalcell_ended _evalcell_code=0
  [[ $_evalcell_follower == "$BASHPID" ]] || _evalcell_unwaited=()
  while builtin getopts :fnp: _evalcell_flag; do
    case $_evalcell_flag in
      n) _evalcell_any=-n ;;
      p) _evalcell_variable=$OPTARG ;;
      f) _evalcell_force=-f ;;
      *) builtin wait "$@" 2>&247 || builtin return ;;
    esac
  done
  builtin shift "$((OPTIND - 1))"
  _evalcell_read_jobs
  for _evalcell_job in ${_evalcell_any:+"${_evalcell_unwaited[@]}"}; do
    if _evalcell_is_meant "$_evalcell_job" "$@" && _evalcell_is_forgotten "$_evalcell_job"; then
      _evalcell_any=''
      builtin set -- "${_evalcell_job#*:}"
      builtin break
    fi
  done
  builtin wait ${_evalcell_any:+-n} ${_evalcell_force:+-f} -p _evalcell_ended "$@" 2>&247 || _evalcell_code=$?
  if [[ $_evalcell_variable && ${_evalcell_ended-} ]]; then
    builtin printf -v "$_evalcell_variable" %s "$_evalcell_ended"
  elif [[ $_evalcell_variable ]]; then
    builtin unset -v "$_evalcell_variable"
  fi
  # With no ids, a plain `wait` has taken every job, and `wait -n` only the one that ended.
  [[ ! $_evalcell_any ]] || builtin set -- none
  for _evalcell_job in "${!_evalcell_unwaited[@]}"; do
    ! _evalcell_is_meant "${_evalcell_unwaited[_evalcell_job]}" "$@" ${_evalcell_ended:+"$_evalcell_ended"} ||
      builtin unset -v "_evalcell_unwaited[$_evalcell_job]"
  done
  builtin return "$_evalcell_code"
}
