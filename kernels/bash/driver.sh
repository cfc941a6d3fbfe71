# shellcheck shell=bash disable=SC2016,SC2154
# evalcell's Bash kernel. The library in native/ runs the cells.
# Requests come on descriptor 250, as fields that each end in NUL. Frames and the cells' output go to 251 and 252.
# `builtin` keeps a cell's functions from standing in for the shell's.

unset _evalcell_driver BASH_EXECUTION_STRING
_evalcell_calls=0

_evalcell_send() {
  builtin printf '%s=%s\n' "$_evalcell_marker" "$1" >&251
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
  builtin local _evalcell_call_id=$((BASHPID * 1000000 + ++_evalcell_calls % 1000000)) _evalcell_result _evalcell_text
  builtin local _evalcell_file="$_evalcell_folder/$_evalcell_call_id"
  # Under `set -a`, it would reach every program.
  builtin export -n _evalcell_calls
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
  builtin local _evalcell_tries
  for ((_evalcell_tries = 0; _evalcell_tries < 100; _evalcell_tries++)); do
    # `jobs` does not list a process substitution.
    [[ $(builtin jobs -rp) ]] || builtin kill -0 "${!-}" || builtin break
    builtin command -p sleep 0.02
  done
  [[ ! $(builtin jobs -rp) ]] ||
    builtin echo 'note: background jobs were still running, and were ended. Use `wait` to let them finish.' >&252
}

# With `state_dir`, the host puts state.sh here.

# A cell may remove every function that it can list.
# shellcheck disable=SC2046
readonly -f $(compgen -A function _evalcell_)
_evalcell_send "{\"ready\":{\"wire\":2,\"pid\":$$,\"version\":\"${BASH_VERSION%%(*}\"}}"
_evalcell_serve "$_evalcell_marker" "$_evalcell_folder/syntax" "$_evalcell_folder/cleanup" "$_evalcell_patience"
