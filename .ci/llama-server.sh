#!/usr/bin/env bash
# Installs conda-forge's llama.cpp into DIR, so that DIR/bin/llama-server exists. Safe to repeat.
set -euo pipefail

dir=$(realpath -m "${1:?usage: .ci/llama-server.sh DIR}")
if "$dir/bin/llama-server" --version >/dev/null 2>&1; then
    exit 0
fi
if ! command -v micromamba >/dev/null; then
    echo "micromamba is not on PATH, so llama.cpp cannot be installed" >&2
    exit 1
fi
# The CPU build: the others bring gigabytes of GPU libraries.
micromamba create --yes --quiet --prefix "$dir" --override-channels --channel conda-forge \
    'llama.cpp=*=cpu*'
"$dir/bin/llama-server" --version >/dev/null 2>&1
