# shellcheck shell=bash disable=SC2016,SC2154
# A script's shell keeps a job that has ended until something waits for it. An interactive one, like `bash -c`,
# forgets it at the next command, and keeps only its status, by its id. So for a cell that needs them, this keeps the ids.

_evalcell_follows_jobs='' _evalcell_latest_job=''

# Begins with the jobs that the shell still has. They are kept by the numbers that they would have in a script.
# Each is the id of a job's first process, a colon, and that of its last, which has its status.
_evalcell_adopt_jobs() {
  _evalcell_unwaited=() _evalcell_follower=$$ _evalcell_latest_job=${!-} _evalcell_known_jobs=' '
  builtin local TMOUT='' _evalcell_first _evalcell_second _evalcell_rest _evalcell_number=0
  _evalcell_capture jobs -l
  while IFS=' ' builtin read -r _evalcell_first _evalcell_second _evalcell_rest; do
    if [[ $_evalcell_first == \[[1-9]*\]* && $_evalcell_second != *[!0-9]* ]]; then
      _evalcell_number=${_evalcell_first//[!0-9]/}
      _evalcell_unwaited[_evalcell_number]=$_evalcell_second:$_evalcell_second
      _evalcell_known_jobs+="$_evalcell_second "
    elif [[ $_evalcell_first != *[!0-9]* && "$_evalcell_second $_evalcell_rest" == *'| '* ]]; then
      _evalcell_unwaited[_evalcell_number]=${_evalcell_unwaited[_evalcell_number]%:*}:$_evalcell_first
    fi
  done <<<"$_evalcell_output"
}

_evalcell_read_jobs() {
  _evalcell_capture jobs -p
  _evalcell_listed_jobs=" ${_evalcell_output//$'\n'/ }"
}

# It runs before each command.
_evalcell_note_jobs() {
  [[ ${!-} != "$_evalcell_latest_job" ]] || builtin return 0
  builtin local - TMOUT='' _evalcell_job _evalcell_new
  builtin set +a
  _evalcell_latest_job=$! _evalcell_new=()
  [[ $_evalcell_follower == "$BASHPID" ]] || _evalcell_unwaited=() _evalcell_follower=$BASHPID
  _evalcell_read_jobs
  while builtin read -r _evalcell_job; do
    [[ ! $_evalcell_job || $_evalcell_known_jobs == *" $_evalcell_job "* ]] || _evalcell_new+=("$_evalcell_job:$_evalcell_job")
  done <<<"$_evalcell_output"
  _evalcell_known_jobs=$_evalcell_listed_jobs
  [[ ${_evalcell_new-} ]] || builtin return 0
  _evalcell_new[-1]=${_evalcell_new[-1]%:*}:$!
  # A new job's number follows the highest in use, and the first is 1.
  while ((${#_evalcell_unwaited[@]})) && _evalcell_has_no_number "${_evalcell_unwaited[-1]}"; do
    builtin unset -v '_evalcell_unwaited[-1]'
  done
  ((${#_evalcell_unwaited[@]})) || _evalcell_unwaited=([0]=none)
  _evalcell_unwaited+=("${_evalcell_new[@]}")
  builtin unset -v '_evalcell_unwaited[0]'
}

_evalcell_has_ended() {
  ! builtin kill -0 "${1%:*}" && ! builtin kill -0 "${1#*:}"
}

_evalcell_is_listed() {
  [[ $_evalcell_listed_jobs == *" ${1%:*} "* ]]
}

# A script too forgets a job that is disowned, or that a signal has ended.
_evalcell_has_no_number() {
  ! _evalcell_is_listed "$1" || builtin return 1
  _evalcell_has_ended "$1" || builtin return 0
  ! builtin wait "${1#*:}" && ((PIPESTATUS[0] > 128))
}
