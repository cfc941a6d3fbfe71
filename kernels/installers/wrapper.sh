#!/bin/sh
# Stands in for pip, uv and Bun in a sandbox that may install packages. It goes by the name that it was run as.
name=${0##*/}
case $name in pip*) exec python3 -m pip "$@" ;; esac

# The real program is the first of that name after this folder.
real=$(PATH=${PATH##*"${0%/*}":} command -v "$name") || exit 127
case "$name ${1-} ${2-}" in
"uv pip install" | "uv pip sync")
  # uv makes no environment by itself, and the user's own may be outside the sandbox.
  environment=$(python3 -m pip --evalcell-environment) && [ "$environment" ] && export VIRTUAL_ENV="$environment"
  for word; do
    shift
    [ "$word" = --system ] || set -- "$@" "$word"
  done
  ;;
bun*)
  # Bun reads no other variable for certificates, or for the place of npm's settings.
  [ "${SSL_CERT_FILE-}" ] && export NODE_EXTRA_CA_CERTS="$SSL_CERT_FILE"
  case ${1-} in add | a | install | i | ci | update | outdated | info | x) export XDG_CONFIG_HOME="${0%/*/*}" ;; esac
  ;;
esac
exec "$real" "$@"
