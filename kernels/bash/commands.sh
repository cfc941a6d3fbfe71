# shellcheck shell=bash disable=SC2016,SC2154
# What the watch does about `set`, `exec` and unset variables, so that they act as in a script.

# What the command that has just run was, if it needs a second look: set, exec or unset. And `$!` from before it.
_evalcell_pending='' _evalcell_previous_job='' _evalcell_last_statuses=''

# Its argument is the count of the positional parameters.
_evalcell_needs_inspection() {
  [[ $_evalcell_pending || $BASH_COMMAND == *'set '* || $BASH_COMMAND == *'exec '* || $BASH_COMMAND == 'shopt -'* ]] ||
    _evalcell_reads_unset "$1"
}

# It is given the positional parameters, and then `$_`.
_evalcell_inspect() {
  case $_evalcell_pending in
    set) _evalcell_after_set "${@:$# > 1 ? $# - 1 : 1}" ;;
    *) ! _evalcell_was_fatal "$_evalcell_last_statuses" || _evalcell_leave "$_evalcell_last_statuses" ;;
  esac
  builtin local _evalcell_words="$BASH_COMMAND"
  _evalcell_drop_prefixes
  _evalcell_pending='' _evalcell_previous_job=${!-}
  if _evalcell_reads_unset "$(($# - 1))"; then
    _evalcell_pending='unset'
  else
    case $_evalcell_words in
      'set '[-+]o | 'shopt -'*o*) _evalcell_pending='set' && _evalcell_hide_options ;;
      'exec '[\<\>\{\&]* | 'exec '[0-9]*[\<\>]*) ;;
      'set '* | 'exec '*) _evalcell_pending=${_evalcell_words%% *} && _evalcell_foresee "${@:1:$#-1}" ;;
    esac
  fi
  _evalcell_unexport
}

# Whether a script would have ended at the command that has just run, given its statuses.
_evalcell_was_fatal() {
  [[ ${!-} == "$_evalcell_previous_job" ]] &&
    [[ $_evalcell_pending$1 == unset1 || ($_evalcell_pending$1 == exec12[67] && ! $_evalcell_wants_execfail) ]]
}

# Such a read ends only the line of a sourced file or an `eval` that has it. This errs towards no.
# Its argument is the count of the positional parameters.
_evalcell_reads_unset() {
  [[ ($- == *u* || $BASH_COMMAND == *\?*) && $BASH_COMMAND == *\$* && $BASH_COMMAND != 'for '* ]] || builtin return 1
  builtin local _evalcell_text _evalcell_word _evalcell_operator _evalcell_value
  _evalcell_find_expanded_text
  while [[ $_evalcell_text == *\$* ]]; do
    _evalcell_text=${_evalcell_text#*\$}
    if [[ $_evalcell_text == \{* ]]; then
      _evalcell_operator=${_evalcell_text%%\}*}\} _evalcell_text=${_evalcell_text#*\}}
      _evalcell_operator=${_evalcell_operator#\{}
      _evalcell_operator=${_evalcell_operator#\#}
      _evalcell_word=${_evalcell_operator%%[!A-Za-z0-9_]*}
      # A plain subscript is a part of the name.
      _evalcell_value=${_evalcell_operator%%\]*}
      [[ $_evalcell_value != "$_evalcell_word"\[?* || ${_evalcell_value#*\[} == *[!A-Za-z0-9_\$\"]* ]] || _evalcell_word=$_evalcell_value]
      _evalcell_operator=${_evalcell_operator#"$_evalcell_word"}
    else
      _evalcell_word=${_evalcell_text%%[!A-Za-z0-9_]*} _evalcell_operator='}'
    fi
    case $_evalcell_word in
      '' | [0-9]?*) builtin continue ;;
      [0-9]) _evalcell_value=$((_evalcell_word > $1 ? 0 : 2)) ;;
      *) _evalcell_value=$((0${!_evalcell_word+ + 1}${!_evalcell_word:+ + 1})) ;;
    esac
    # The value is 0 if the variable is not set, and 1 if it is empty.
    case $_evalcell_value$_evalcell_operator in
      [01]:\?* | 0\?*) builtin return 0 ;;
      0[-+=[]* | 0:[-+=]*) ;;
      0*) [[ $- != *u* ]] || builtin return 0 ;;
    esac
  done
  builtin return 1
}

# The command's text, without the parts that this shell may not expand.
_evalcell_find_expanded_text() {
  builtin local _evalcell_rest="${BASH_COMMAND:0:1000}" _evalcell_head _evalcell_quotes
  [[ $_evalcell_rest != '[['* ]] || _evalcell_rest=${_evalcell_rest%%[\&\|]*}
  _evalcell_rest=${_evalcell_rest%%<<*}
  _evalcell_rest=${_evalcell_rest//\\?/ } _evalcell_text=''
  while [[ $_evalcell_rest == *\'* ]]; do
    _evalcell_head=${_evalcell_rest%%\'*} _evalcell_rest=${_evalcell_rest#*\'}
    _evalcell_text+="$_evalcell_head " _evalcell_quotes=${_evalcell_text//[!\"]/}
    # Within double quotes it is an apostrophe.
    ((${#_evalcell_quotes} % 2)) || { _evalcell_rest+=\' && _evalcell_rest=${_evalcell_rest#*\'} && _evalcell_rest=${_evalcell_rest%\'}; }
  done
  _evalcell_text+=$_evalcell_rest
  _evalcell_text=${_evalcell_text/[\`\(]*[\`\)]/ }
  _evalcell_text=${_evalcell_text%%[\`\(]*}
}

# Takes `builtin`, `command` and plain assignments from the start of the command's words.
_evalcell_drop_prefixes() {
  while [[ $_evalcell_words == *' '* ]]; do
    case ${_evalcell_words%% *} in
      *=\"*\" | *=\'*\') ;;
      *[\"\'\(\`\\]*) builtin break ;;
      builtin | command | [A-Za-z_]*=*) ;;
      *) builtin break ;;
    esac
    _evalcell_words=${_evalcell_words#* }
  done
}

# Calls `_evalcell_before_set` or `_evalcell_before_exec` with the command's words, up to the first whose expansion may
# have an effect. It has the caller's positional parameters.
_evalcell_foresee() {
  builtin local _evalcell_options="$-" _evalcell_mark
  _evalcell_words="${_evalcell_words%% -- *} "
  for _evalcell_mark in '(' '`' '<' '>' = '?' ++ RANDOM; do _evalcell_words=${_evalcell_words%%"$_evalcell_mark"*}; done
  builtin set +u
  # The cut may have left a quote open.
  builtin eval "_evalcell_words=(${_evalcell_words% *})" || _evalcell_words=(none)
  [[ $_evalcell_options != *u* ]] || builtin set -u
  "_evalcell_before_$_evalcell_pending" "${_evalcell_words[@]:1}"
}

# Before Bash 5.2 a failed `exec` removes every trap, so afterwards nothing could end the cell.
_evalcell_before_exec() {
  [[ $_evalcell_version -lt 502 && ${1--} != -* && $BASH_COMMAND != *PATH=* && ! $_evalcell_wants_execfail ]] || builtin return 0
  builtin type -P "$1" >/dev/null || { builtin echo "bash: exec: $1: not found" >&247 && _evalcell_leave 127; }
}

_evalcell_before_set() {
  # Bash refuses the `i` of a saved `$-`, and with it all the rest.
  while [[ ${1-} == [-+][A-Za-z]* && $1 != *i* ]]; do
    [[ $1 != -*n* && "$1 ${2-}" != -*o\ noexec ]] ||
      { builtin echo 'A cell cannot use set -n. Use bash -n FILE.' >&247 && _evalcell_leave 2; }
    [[ $1 != -*E* && "$1 ${2-}" != -*o\ errtrace ]] || _evalcell_has_errtrace=yes
    [[ $1 != -*T* && "$1 ${2-}" != -*o\ functrace ]] || _evalcell_trace=''
    [[ $1 != *o ]] || builtin shift
    builtin shift || builtin break
  done
}

# A listing may be saved and run later, so it must not have the driver's options.
_evalcell_hide_options() {
  [[ $_evalcell_has_errtrace ]] || builtin set +E
  [[ ! $_evalcell_trace ]] || builtin set +T
}

# It is given the last positional parameter, if there is one, and the last word of `set`, which is known now.
_evalcell_after_set() {
  # A subshell that began with that option off has no ERR trap.
  [[ $- == *E* ]] || { _evalcell_keep_errtrace && _evalcell_watch_errors; }
  [[ $# == 2 && $1 == "$2" ]] || _evalcell_before_set "${2-$1}"
  [[ $_evalcell_trace != on ]] || builtin set -T
}
