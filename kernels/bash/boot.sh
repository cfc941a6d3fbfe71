# shellcheck shell=bash disable=SC2016,SC2154
# Moves the host's pipes out of the cells' way, loads the library in native/, and runs driver.sh.
exec 250<&0 251>&1 252>&2 </dev/null >/dev/null 2>&1 || exit
for _evalcell_field in marker folder library patience plain driver; do
  IFS='' read -r -d '' -u 250 "_evalcell_$_evalcell_field" || exit
done
if ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] >= 404)) &&
  enable -f "$_evalcell_library" _evalcell_serve _evalcell_stop _evalcell_name; then
  _evalcell_loop='_evalcell_serve "$_evalcell_marker" "$_evalcell_folder/syntax" "$_evalcell_patience"'
  eval "$_evalcell_driver"
else
  # With no library, only a real script acts as one. Its file has the name that `$0` should have.
  {
    printf 'cd -- %q; OLDPWD=%q _evalcell_marker=%q _evalcell_folder=%q\n' "$PWD" "${OLDPWD-}" "$_evalcell_marker" "$_evalcell_folder"
    printf '%s\n' "$_evalcell_plain" "$_evalcell_driver"
  } >"$_evalcell_folder/bash"
  cd -- "$_evalcell_folder" && exec "$BASH" bash
fi
