# shellcheck shell=bash disable=SC2016
# Moves the host's pipes out of the cells' way, and becomes an interactive shell: any other exits at an unset variable.
# Its prompts go nowhere, and its input has it read the driver.
exec 250<&0 251>&1 252>&2 || exit
# Before Bash 5, `$0` can't be changed for a cell that compares it with `BASH_SOURCE`.
if ((BASH_VERSINFO[0] < 5)); then set -- /dev/stdin; else set -- bash; fi
# It would take `BASH` from that name.
printf -v _evalcell_path %q "$BASH"
HISTFILE=/dev/null exec -a "$1" "$BASH" --norc --noprofile --noediting +m -i >/dev/null 2>&1 \
  <<<"BASH=$_evalcell_path"'; IFS= read -r -d "" -u 250 _evalcell_driver; eval "$_evalcell_driver"'
