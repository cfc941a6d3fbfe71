# shellcheck shell=bash disable=SC2016
# Moves the host's pipes out of the cells' way, and becomes an interactive shell: any other exits at an unset variable.
# Its prompts go nowhere, and its input has it read the driver.
exec 250<&0 251>&1 252>&2 || exit
HISTFILE=/dev/null exec -a bash "$BASH" --norc --noprofile --noediting +m -i >/dev/null 2>&1 \
  <<<'IFS= read -r -d "" -u 250 _evalcell_driver; eval "$_evalcell_driver"'
