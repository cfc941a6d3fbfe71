# shellcheck shell=bash
# Installs into .tools/ what is not there yet.

python_tools() {
  if ! cmp -s "$2" ".tools/$1/installed"; then
    python3 -m venv ".tools/$1"
    ".tools/$1/bin/pip" install --quiet -r "$2"
    cp "$2" ".tools/$1/installed"
  fi
}

node_tools() {
  if ! cmp -s "$2" ".tools/$1/installed"; then
    mkdir -p ".tools/$1"
    cp "$2" ".tools/$1/package.json"
    npm install --prefix ".tools/$1" --no-package-lock --no-audit --no-fund --loglevel error
    cp "$2" ".tools/$1/installed"
  fi
}

# Runs a command with loopback and no other network, for programs that may report usage.
offline() {
  local raise='import fcntl, socket, struct; fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH14x", b"lo", 0x41))'
  # shellcheck disable=SC2016
  unshare --map-root-user --net sh -c 'python3 -c "$0" && exec "$@"' "$raise" "$@"
}

# Installs packages from conda-forge into .tools/NAME, for programs that have no package of their makers elsewhere.
conda_tools() {
  local prefix="$PWD/.tools/$1" installer
  shift
  if [ "$*" != "$(cat "$prefix/installed" 2>/dev/null)" ]; then
    if ! installer=$(type -P micromamba || type -P mamba || type -P conda); then
      echo "$0 needs micromamba, mamba or conda on PATH, to install: $*" >&2
      return 1
    fi
    rm -rf "$prefix"
    "$installer" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@"
    echo "$*" >"$prefix/installed"
  fi
}
