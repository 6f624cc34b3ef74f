#!/usr/bin/env bash
# Installs the wheel, and then the repository by its git URL, outside the checkout, and runs the
# main job with each. They borrow the dependencies of .venv, which `make setup` makes.
set -euo pipefail
repo=$(cd "$(dirname "$0")/.." && pwd)
python=$repo/.venv/bin/python
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export WSB_CACHE=$work/cache

"$python" -m build --outdir dist "$repo" >build.log 2>&1 || { cat build.log; exit 1; }
libraries=$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')

check() {
    rm -rf env run
    "$python" -m venv --without-pip env
    "$python" -m pip --python env/bin/python install --quiet --no-deps "$1"
    echo "$libraries" >"$(env/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/borrowed.pth"
    home=$(env/bin/python -c 'import workspacebench; print(workspacebench.__path__[0])')
    [[ $home == "$work"/env/* ]] || { echo "imported from $home" >&2; exit 1; }
    # Whatever the source tree ships (items, prompts, the page's assets) must be there.
    git -C "$repo/src/workspacebench" ls-tree -r --name-only HEAD | while read -r file; do
        [[ -f $home/$file ]] || { echo "$1 lacks $file" >&2; exit 1; }
    done
    env/bin/wsb run --model HuggingFaceTB/SmolLM2-135M-Instruct --reader logit --families typo \
        --limit 3 --no-gate --judge match --out run
    test -s run/report.html
}

check dist/*.whl
check "git+file://$repo"
