#!/usr/bin/env bash
# Ensure that .venv has pip and the Python version in .python-version. The Makefile calls this.
# PYTHON selects an interpreter. If none of that version is installed, uv downloads one.
set -euo pipefail
cd "$(dirname "$0")/.."

version=$(<.python-version)
uv_directory=$PWD/build/uv

fail() {
  printf '%s\n' "$@" >&2
  exit 1
}

has_required_version() {
  "$1" -c "import sys; sys.exit('%d.%d' % sys.version_info[:2] != '$version')" 2>/dev/null
}

find_interpreter() {
  local name
  for name in "python$version" python3; do
    if has_required_version "$name" && "$name" -c 'import ensurepip' 2>/dev/null; then
      echo "$name"
      return
    fi
  done
}

# A subshell outside the checkout: inside it, pyenv's python3 fails if $version is not installed.
install_uv() (
  requirement=$(grep '^uv==' pipeline/constraints.txt)
  cd /
  if python3 -c 'import ensurepip' 2>/dev/null; then
    python3 -m venv --clear "$uv_directory"
    "$uv_directory/bin/python" -m pip install --quiet --disable-pip-version-check "$requirement"
  elif python3 -m pip --version >/dev/null 2>&1; then
    python3 -m pip install --quiet --upgrade --target "$uv_directory" "$requirement"
  else
    fail "Cannot install uv, which downloads Python $version: python3 has neither venv nor pip." \
      "Install uv, or on Debian and Ubuntu: sudo apt-get install python3-venv"
  fi
)

run_uv() {
  if command -v uv >/dev/null; then
    uv "$@"
  else
    [[ -x $uv_directory/bin/uv ]] || install_uv || exit
    "$uv_directory/bin/uv" "$@"
  fi
}

if has_required_version .venv/bin/python; then
  # `uv venv` omits pip, which is what reads the user's pip.conf.
  .venv/bin/python -m pip --version >/dev/null 2>&1 ||
    .venv/bin/python -m ensurepip >/dev/null 2>&1 ||
    run_uv pip install --quiet --python .venv pip
  exit
fi

if [[ -n ${PYTHON:-} ]]; then
  has_required_version "$PYTHON" || fail "PYTHON must be Python $version. Received: $PYTHON"
  # Resolved now, because it may be inside the .venv that is deleted below.
  interpreter=$("$PYTHON" -c 'import os, sys; print(os.path.realpath(sys.executable))')
else
  interpreter=$(find_interpreter)
fi
if [[ -z $interpreter ]]; then
  interpreter=$(run_uv python find --system "$version" 2>/dev/null) || {
    run_uv python install --no-bin "$version" &&
      interpreter=$(run_uv python find --system "$version")
  } || fail "uv could not download Python $version. Install it, then: make PYTHON=/path/to/python3"
fi

if [[ -e .venv ]]; then
  [[ -f .venv/pyvenv.cfg ]] || fail ".venv is not a virtual environment. Move or delete it."
  echo "Replacing .venv, which does not run Python $version." >&2
  rm -r .venv
fi

if "$interpreter" -c 'import ensurepip' 2>/dev/null; then
  "$interpreter" -m venv .venv
else
  run_uv venv --quiet --seed --python "$interpreter" .venv
fi
