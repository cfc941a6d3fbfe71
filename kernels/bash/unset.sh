# shellcheck shell=bash disable=SC2016,SC2154
# A read of an unset variable ends a script. Here it ends only its line of a sourced file or an `eval`, and leaves no
# sign but the status 1. So the watch foresees it: a quick scan finds suspects, and a subshell expands them.

_evalcell_last_command='' _evalcell_expanded_text=''

# Whether the command may have such a read. Its argument is the count of the positional parameters.
_evalcell_may_read_unset() {
  # The trap sees a command again as a function begins, and all through another trap, each with other parameters.
  [[ $BASH_COMMAND != "$_evalcell_last_command" ]] || builtin return 1
  _evalcell_last_command=$BASH_COMMAND
  builtin export -n _evalcell_last_command
  [[ ($- == *u* || $BASH_COMMAND == *\?*) && $BASH_COMMAND == *\$* ]] || builtin return 1
  _evalcell_find_expanded_text
  _evalcell_unexport
  builtin local _evalcell_text="$_evalcell_expanded_text" _evalcell_word _evalcell_operator _evalcell_value
  while [[ $_evalcell_text == *\$* ]]; do
    _evalcell_text=${_evalcell_text#*\$}
    if [[ $_evalcell_text == \{* ]]; then
      _evalcell_operator=${_evalcell_text%%\}*}\} _evalcell_text=${_evalcell_text#*\}}
      _evalcell_operator=${_evalcell_operator#\{}
      _evalcell_operator=${_evalcell_operator#\#}
      _evalcell_word=${_evalcell_operator%%[!A-Za-z0-9_]*}
      _evalcell_operator=${_evalcell_operator#"$_evalcell_word"}
    else
      _evalcell_word=${_evalcell_text%%[!A-Za-z0-9_]*} _evalcell_operator='}'
    fi
    case $_evalcell_word:$_evalcell_operator in
      :* | [0-9][!:]* | RANDOM:* | *:\[[@*]*) builtin continue ;;
      # Only the subshell may evaluate a subscript.
      *:\[*) _evalcell_value=0 _evalcell_operator=${_evalcell_operator#*\]} ;;
      [0-9]:*) _evalcell_value=$((_evalcell_word > $1 ? 0 : 2)) ;;
      *) _evalcell_value=$((0${!_evalcell_word+ + 1}${!_evalcell_word:+ + 1})) ;;
    esac
    # The value is 0 if the variable is not set, and 1 if it is empty.
    case $_evalcell_value$_evalcell_operator in
      [01]:\?* | 0\?*) builtin return 0 ;;
      0[-+=]* | 0:[-+=]*) ;;
      0*) [[ $- != *u* ]] || builtin return 0 ;;
    esac
  done
  builtin return 1
}

# The command's text, without any part that is quoted, runs elsewhere, or may not be expanded.
_evalcell_find_expanded_text() {
  builtin local _evalcell_text="${BASH_COMMAND:0:1000}" _evalcell_tail=''
  [[ $_evalcell_text == "$BASH_COMMAND" ]] || _evalcell_text=${_evalcell_text%\$*}
  # The trap comes after a loop's list, a later assignment sees an earlier one, and the trap has its own statuses.
  [[ $_evalcell_text != 'for '* && $_evalcell_text != *PIPESTATUS* ]] || _evalcell_text=''
  # These run commands with no parentheses.
  [[ $_evalcell_text != *\$\{[[:space:]\|]* && $_evalcell_text != *@P* ]] || _evalcell_text=''
  [[ ${_evalcell_text%% *} != *=* || $_evalcell_text != *' '*=* ]] || _evalcell_text=${_evalcell_text%% *}
  [[ $_evalcell_text != '[['* ]] || _evalcell_text=${_evalcell_text%%[\&\|]*}
  _evalcell_text=${_evalcell_text%%<<*}
  [[ $_evalcell_text != "$BASH_COMMAND" || $_evalcell_text != *[\'\`\(]* ]] || _evalcell_tail=${_evalcell_text##*[\'\`\(\)]}
  # It may be the end of an expansion that began earlier.
  [[ ${_evalcell_tail%%\{*} != *\}* ]] || _evalcell_tail=''
  _evalcell_text="${_evalcell_text%%[\'\`\(]*} $_evalcell_tail "
  _evalcell_expanded_text=${_evalcell_text//\\?/ }
}

# It has the caller's positional parameters. The text has nothing left that could run a command.
_evalcell_fails_to_expand() {
  (builtin eval "builtin : \"${_evalcell_expanded_text//\"/}\"")
  (($? == 1))
}
