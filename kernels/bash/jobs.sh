# shellcheck shell=bash disable=SC2016,SC2154,SC2329
# A script's shell keeps a job that has ended until something waits for it. An interactive one, like `bash -c`,
# forgets it at the next command, and keeps only its status, by its id. So for a cell that needs them, this keeps the ids.

_evalcell_follows_jobs='' _evalcell_latest_job=''

# Begins with the jobs that the shell still has. They are kept by the numbers that they would have in a script.
# Each is the id of a job's first process, a colon, and that of its last, which has its status.
_evalcell_adopt_jobs() {
  _evalcell_unwaited=() _evalcell_follower=$$ _evalcell_latest_job=${!-} _evalcell_known_jobs=' '
  builtin local TMOUT='' _evalcell_first _evalcell_second _evalcell_rest _evalcell_number=0
  builtin jobs -l >|"$_evalcell_folder/jobs"
  while IFS=' ' builtin read -r _evalcell_first _evalcell_second _evalcell_rest; do
    if [[ $_evalcell_first == \[[1-9]*\]* && $_evalcell_second != *[!0-9]* ]]; then
      _evalcell_number=${_evalcell_first//[!0-9]/}
      _evalcell_unwaited[_evalcell_number]=$_evalcell_second:$_evalcell_second
      _evalcell_known_jobs+="$_evalcell_second "
    elif [[ $_evalcell_first != *[!0-9]* && "$_evalcell_second $_evalcell_rest" == *'| '* ]]; then
      _evalcell_unwaited[_evalcell_number]=${_evalcell_unwaited[_evalcell_number]%:*}:$_evalcell_first
    fi
  done <"$_evalcell_folder/jobs"
}

# Its argument is the code that the cell may run. It needs `wait -p`, from Bash 5.1.
_evalcell_follow_jobs() {
  [[ $1 == *'wait -'* || $1 == *'wait '*[%]* || $1 == *'jobs -p'* ]] || builtin return 0
  ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] > 500)) && ! builtin declare -F wait >/dev/null || builtin return 0
  _evalcell_follows_jobs='wait'
  wait() {
    { _evalcell_wait "$@"; } 247>&2 2>/dev/null || builtin return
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

# A command substitution would make the shell forget more of them.
_evalcell_read_jobs() {
  builtin local REPLY TMOUT=''
  builtin jobs -p >|"$_evalcell_folder/jobs.$BASHPID"
  builtin read -r -d '' <"$_evalcell_folder/jobs.$BASHPID" || :
  _evalcell_listed_jobs=" ${REPLY//$'\n'/ } "
}

# It runs before each command.
_evalcell_note_jobs() {
  [[ ${!-} != "$_evalcell_latest_job" ]] || builtin return 0
  _evalcell_latest_job=$!
  builtin local IFS=' ' _evalcell_job _evalcell_new
  _evalcell_new=()
  [[ $_evalcell_follower == "$BASHPID" ]] || _evalcell_unwaited=() _evalcell_follower=$BASHPID
  _evalcell_read_jobs
  for _evalcell_job in $_evalcell_listed_jobs; do
    [[ $_evalcell_known_jobs == *" $_evalcell_job "* ]] || _evalcell_new+=("$_evalcell_job:$_evalcell_job")
  done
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

# Whether it has ended and left the shell's list, as last read. One that was disowned may still be running.
_evalcell_is_forgotten() {
  [[ $_evalcell_listed_jobs != *" ${1%:*} "* ]] && ! builtin kill -0 "${1#*:}"
}

# A script too forgets a job that is disowned, or that a signal has ended.
_evalcell_has_no_number() {
  [[ $_evalcell_listed_jobs != *" ${1%:*} "* ]] || builtin return 1
  _evalcell_is_forgotten "$1" || builtin return 0
  ! builtin wait "${1#*:}" && ((PIPESTATUS[0] > 128))
}

_evalcell_print_forgotten() {
  builtin local _evalcell_job
  _evalcell_read_jobs
  for _evalcell_job in "${_evalcell_unwaited[@]}"; do
    # In a command substitution, a script too has only the latest of them.
    [[ $BASHPID == "$_evalcell_follower" || $_evalcell_job == *:${!-} ]] || builtin continue
    ! _evalcell_is_forgotten "$_evalcell_job" || builtin echo "${_evalcell_job#*:}"
  done
}

# Whether a job is among some ids, or there are none.
_evalcell_is_meant() {
  builtin local IFS=' '
  (($# == 1)) || [[ " ${*:2} " == *" ${1%:*} "* || " ${*:2} " == *" ${1#*:} "* ]]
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

_evalcell_wait() {
  # `declare -f` can carry these functions to another shell, which has no marker.
  [[ ${_evalcell_marker-} ]] || { builtin wait "$@" 2>&247; builtin return; }
  builtin local OPTIND=1 OPTARG _evalcell_flag _evalcell_force='' _evalcell_any='' _evalcell_variable=''
  builtin local _evalcell_job _evalcell_ended _evalcell_code=0 _evalcell_ids
  _evalcell_ids=()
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
  # Beside a cell's own DEBUG or RETURN trap, the watch may not have seen the latest ones.
  _evalcell_note_jobs
  _evalcell_read_jobs
  for _evalcell_job; do _evalcell_add_id "$_evalcell_job"; done
  builtin set -- "${_evalcell_ids[@]}"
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
