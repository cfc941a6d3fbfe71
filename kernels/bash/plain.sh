# shellcheck shell=bash disable=SC2016,SC2034,SC2154
# Runs cells in a Bash that can't load the library in native/, such as macOS's 3.2. There the shell ends where a script
# would, and at a stop. boot.sh puts this before driver.sh.

_evalcell_status=0 _evalcell_is_unfinished=''
_evalcell_warning="note: $BASH cannot load evalcell's library, so \`exit\`, a fatal error or a stop ends this shell."
_evalcell_warning+=' Put another Bash first on PATH, as `brew install bash` does.'

_evalcell_read() {
  IFS='' TMOUT='' builtin read -r -d '' -u 250 "$1" || builtin exit 0
}

_evalcell_return() {
  builtin return "$1"
}

_evalcell_name() {
  BASH_ARGV0=$1
  [[ $0 == "$1" && $_evalcell_code != *BASH_SOURCE* ]] ||
    { builtin echo 'This Bash cannot tell a script its name. Install Bash 5.' >&2 && builtin exit 2; }
}

_evalcell_read_cell() {
  builtin local _evalcell_variable _evalcell_value
  _evalcell_read _evalcell_id
  _evalcell_read _evalcell_flags
  _evalcell_read _evalcell_input
  while _evalcell_read _evalcell_variable && [[ $_evalcell_variable ]]; do
    _evalcell_read _evalcell_value
    # As an integer or a reference, the old variable would evaluate the text.
    builtin unset -n "$_evalcell_variable"
    builtin unset -v "$_evalcell_variable" || builtin exit 1
    builtin printf -v "$_evalcell_variable" %s "$_evalcell_value"
  done
  _evalcell_read _evalcell_code
  _evalcell_output=251 _evalcell_errors=252
  [[ $_evalcell_flags != *q* ]] || _evalcell_output=1 _evalcell_errors=2
  # It can't tell when Python's caches are safe again.
  [[ $_evalcell_flags != *b* ]] || builtin export PYTHONDONTWRITEBYTECODE=1
  # A script expands no aliases, but one that is left at the end of a cell was meant for the next.
  [[ $_evalcell_flags == *p* || ! $(builtin alias) ]] || builtin shopt -s expand_aliases
  builtin trap 'builtin exit 130' URG
  # A here-document with no end takes the closing brace too.
  "$BASH" -O extglob -n <<<"{ :; $_evalcell_code"$'\n}' 2>|"$_evalcell_folder/syntax" || _evalcell_code='' _evalcell_status=-1
}

# Its arguments are the words `trap -- ACTION EXIT`.
_evalcell_run_exit_trap() {
  builtin trap - EXIT
  _evalcell_return "$_evalcell_status"
  builtin eval "${3-}"
}

_evalcell_answer() {
  builtin trap '' URG
  if [[ $_evalcell_is_unfinished ]]; then
    builtin echo 'A `break` or `continue` outside a loop ended the cell.' >&252
    _evalcell_status=2 _evalcell_is_unfinished=''
  fi
  if [[ $_evalcell_flags != *p* ]]; then
    [[ $- != *e* ]] || builtin set +eu +o pipefail
    builtin eval "_evalcell_run_exit_trap $(builtin trap -p EXIT)" >&251 2>&252
  fi
  builtin printf '%s=%s\n' "$_evalcell_marker" "$_evalcell_id" >&252
  _evalcell_send "{\"done\":[$_evalcell_id,{\"data\":$_evalcell_status}]}"
}

# It is no function, so that cells declare global variables. The inner loop is for a cell's stray `break`.
_evalcell_loop='echo "$_evalcell_warning" >&252
while _evalcell_read_cell; do
  for _ in ${_evalcell_code:+once}; do
    _evalcell_is_unfinished=1
    _evalcell_return "$_evalcell_status" && :
    builtin eval "$_evalcell_code" <"${_evalcell_input:-/dev/null}" >&"$_evalcell_output" 2>&"$_evalcell_errors"
    _evalcell_status=$? _evalcell_is_unfinished=
  done
  _evalcell_answer
done'
