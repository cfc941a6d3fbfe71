# shellcheck shell=bash disable=SC2016,SC2154
# Moves the host's pipes out of the cells' way, loads the library in native/, and runs driver.sh.
# It must parse in Bash 3.2, to say that it is too old.
_evalcell_cure='Put another Bash first on PATH, as `brew install bash` does, or name one with kernels.bash.command'
if ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] < 404)); then
  echo "evalcell needs Bash 4.4 or later, and this is $BASH_VERSION. $_evalcell_cure" >&2
  exit 1
fi
exec 250<&0 251>&1 252>&2 </dev/null >/dev/null 2>&1 || exit
for _evalcell_field in marker folder patience driver size; do
  IFS='' read -r -d '' -u 250 "_evalcell_$_evalcell_field" || exit
done
LC_ALL=C read -r -N "$_evalcell_size" -u 250 _evalcell_library || exit

_evalcell_load() {
  [[ -f $1 ]] && enable -f "$1" _evalcell_serve _evalcell_stop _evalcell_name
}

_evalcell_load_copy() {
  local file status
  file=$(command -p mktemp "${TMPDIR:-/tmp}/evalcell.XXXXXX") || return
  printf %b "$_evalcell_library" >|"$file" && _evalcell_load "$file"
  status=$?
  command -p rm -f -- "$file"
  return $status
}

# On Linux it is in memory, which works where TMPDIR is `noexec`. But a wrapper such as `docker run` drops descriptor 3.
if ! _evalcell_load /proc/self/fd/3 && ! _evalcell_load_copy 2>&252; then
  echo "evalcell needs a Bash that can load a library built for this system, which a static one can't. $_evalcell_cure" >&252
  exit 1
fi
exec 3<&-
unset _evalcell_cure _evalcell_library _evalcell_load _evalcell_load_copy
eval "$_evalcell_driver"
