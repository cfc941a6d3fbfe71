# shellcheck shell=bash disable=SC2016,SC2154
# Saves and restores the shell for `state_dir`. It is loaded only with that option.
# A record is a kind, a name and the commands that make it again, each ending in NUL.

# The shell sets these itself. IFS has a record of its own, since saving changes it.
_evalcell_is_own() {
  case $1 in
    _evalcell* | _ | BASH | BASH_* | BASHOPTS | BASHPID | COLUMNS | COMP_WORDBREAKS | COPROC* | DIRSTACK | EPOCH* | EUID) ;;
    FUNCNAME | GROUPS | HISTCMD | LINENO | LINES | OLDPWD | PIPESTATUS | PPID | PWD | RANDOM | SECONDS | SHELLOPTS) ;;
    IFS | SRANDOM | UID) ;;
    *) builtin return 1 ;;
  esac
}

_evalcell_options() {
  builtin shopt -p
  builtin shopt -po noclobber noglob nounset pipefail allexport xtrace
  builtin umask -p
}

# What the host gave the shell. None of that environment is ever saved.
_evalcell_start=$(builtin pwd -P)
_evalcell_first_previous=${OLDPWD-}
_evalcell_inherited=$(builtin compgen -v)
_evalcell_functions=$'\n'$(builtin declare -f)$'\n'
_evalcell_first_options=$'\n'$(_evalcell_options)$'\n'
_evalcell_exported=$'\n'$(builtin compgen -e)$'\n'
for _evalcell_name in $_evalcell_inherited; do
  _evalcell_is_own "$_evalcell_name" || builtin printf -v "_evalcell_was_$_evalcell_name" %s "${!_evalcell_name}"
done

_evalcell_record() {
  builtin printf '%s\0%s\0%s\0' "$@"
}

_evalcell_save_variable() {
  builtin local _evalcell_was="_evalcell_was_$1" _evalcell_now="${!1}" _evalcell_text
  if [[ ${!_evalcell_was+set} && $_evalcell_now == "${!_evalcell_was}" ]]; then
    [[ $_evalcell_exported == *$'\n'$1$'\n'* ]] || builtin return 0
    [[ $_evalcell_exported_now == *$'\n'$1$'\n'* ]] || _evalcell_record setting "$1" "builtin export -n $1"
  elif [[ ${!_evalcell_was} && :$_evalcell_now: == *":${!_evalcell_was}:"* ]]; then
    # So a cell that extends PATH stores only what it added.
    builtin printf -v _evalcell_text '%s=%q"${%s-}"%q' \
      "$1" "${_evalcell_now%%"${!_evalcell_was}"*}" "$_evalcell_was" "${_evalcell_now#*"${!_evalcell_was}"}"
    _evalcell_record variable "$1" "$_evalcell_text"
  else
    builtin printf 'variable\0%s\0' "$1"
    builtin declare -p "$1"
    builtin printf '\0'
  fi
}

# Those whose commands begin with this word.
_evalcell_save_options() {
  while builtin read -r _evalcell_name; do
    [[ $_evalcell_name != "$1 "* || $_evalcell_first_options == *$'\n'"$_evalcell_name"$'\n'* ]] ||
      _evalcell_record setting "$_evalcell_name" "builtin $_evalcell_name"
  done <<<"$_evalcell_options_now"
}

# It runs in a subshell, so it can turn off what would get in its way.
_evalcell_save() (
  _evalcell_options_now=$(_evalcell_options)
  _evalcell_exported_now=$'\n'$(builtin compgen -e)$'\n'
  builtin trap - DEBUG ERR RETURN
  builtin set +aeuxC -f
  builtin shopt -u nocasematch
  _evalcell_separators=$(builtin declare -p IFS) || _evalcell_separators='builtin unset IFS'
  IFS=$' \t\n'
  {
    # `extglob` must be on before a function that uses it is read.
    _evalcell_save_options shopt
    _evalcell_previous=$PWD
    [[ ${OLDPWD-} == "$_evalcell_first_previous" ]] || _evalcell_previous=${OLDPWD-}
    # A session that has been given another `cwd` stays there.
    builtin printf -v _evalcell_text '[[ $_evalcell_start != %q ]] || { builtin cd -- %q && OLDPWD=%q; }' \
      "$_evalcell_start" "$PWD" "$_evalcell_previous"
    _evalcell_record setting "the working folder $PWD" "$_evalcell_text"
    while builtin read -r _evalcell_name; do
      _evalcell_text=$(builtin declare -f -- "$_evalcell_name")
      [[ $_evalcell_functions == *$'\n'"$_evalcell_text"$'\n'* ]] ||
        _evalcell_record variable "$_evalcell_name()" "$_evalcell_text"
    done < <(builtin compgen -A function -X '_evalcell*')
    _evalcell_record setting 'the exported functions' "$(builtin declare -Fx)"
    _evalcell_record setting 'the aliases' "$(builtin alias -p)"
    for _evalcell_name in $(builtin compgen -v); do
      _evalcell_is_own "$_evalcell_name" || _evalcell_save_variable "$_evalcell_name"
    done
    # `compgen` leaves out a variable that has a type and no value yet, as after `declare -A`.
    while builtin read -r _evalcell_text _evalcell_text _evalcell_name; do
      [[ $_evalcell_text != -*[Aailu]* || $_evalcell_name != [A-Za-z_]* || $_evalcell_name == *[!A-Za-z0-9_]* ]] ||
        _evalcell_is_own "$_evalcell_name" || [[ ${!_evalcell_name+set} ]] ||
        ! _evalcell_text=$(builtin declare -p "$_evalcell_name") ||
        _evalcell_record variable "$_evalcell_name" "$_evalcell_text"
    done < <(builtin declare -p)
    for _evalcell_name in $_evalcell_inherited; do
      _evalcell_is_own "$_evalcell_name" || [[ ${!_evalcell_name+set} ]] ||
        _evalcell_record setting "$_evalcell_name" "builtin unset -v $_evalcell_name"
    done
    _evalcell_record setting IFS "$_evalcell_separators"
    # Last, since `allexport` would export all of the above.
    _evalcell_save_options set
    _evalcell_save_options umask
    _evalcell_record end '' ''
  } >"$1"
)

_evalcell_read_record() {
  TMOUT='' IFS='' builtin read -r -d '' -u 249 _evalcell_name &&
    TMOUT='' IFS='' builtin read -r -d '' -u 249 _evalcell_name &&
    LC_ALL=C TMOUT='' IFS='' builtin read -r -d '' -u 249 _evalcell_text
}

# `declare` in a function would make local variables, so this can't be one.
_evalcell_restoring='while _evalcell_read_record; do
  builtin eval "$_evalcell_text" || builtin printf "%s\0" "$_evalcell_name" >&248
done 249<"$_evalcell_file" 248>|"$_evalcell_folder/failed" 2>/dev/null'
