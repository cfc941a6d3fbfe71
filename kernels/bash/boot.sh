# shellcheck shell=bash
# Moves the host's pipes out of the cells' way, and reads the driver.
exec 250<&0 251>&1 252>&2 </dev/null >/dev/null 2>&1 || exit
IFS='' read -r -d '' -u 250 _evalcell_driver
eval "$_evalcell_driver"
