# Installs into .tools/ what is not there yet.

python_tools() {
  if ! cmp -s "$2" ".tools/$1/installed"; then
    python3 -m venv ".tools/$1"
    ".tools/$1/bin/pip" install --quiet -r "$2"
    cp "$2" ".tools/$1/installed"
  fi
}

node_tools() {
  if ! cmp -s scripts/package.json .tools/npm/installed; then
    mkdir -p .tools/npm
    cp scripts/package.json .tools/npm/
    npm install --prefix .tools/npm --no-package-lock --no-audit --no-fund --loglevel error
    cp scripts/package.json .tools/npm/installed
  fi
}
