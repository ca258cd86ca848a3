#!/bin/sh
# Install the package as a user would, outside the checkout, and run its unit tests against that copy.
# Usage: test_package.sh PYTHON UV
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
python=$1
uv=$root/$2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"$uv" build --quiet --wheel --out-dir dist "$root"
for source in "git+file://$root" dist/*.whl; do
    rm -rf venv
    "$python" -m venv venv
    "$uv" pip install --quiet --python venv/bin/python "$source"
    venv/bin/mlemap penalty "Laplace(0, b)" | tail -n 1
    venv/bin/python - <<'PYTHON'
from importlib import resources, util

import mlemap

assert resources.files(mlemap).joinpath("py.typed").is_file()
assert not util.find_spec("jupyter_book") and not util.find_spec("matplotlib")
print(mlemap.fit_mle("x[i] ~ Poisson(r)", {"x": [1, 2, 6]}).params)
print(list(mlemap.sample("x[i] ~ Poisson(r)", {"x": [1, 2, 6]}).draws))
PYTHON
done

"$uv" pip install --quiet --python venv/bin/python --constraint "$root/requirements.txt" \
    pytest pytest-xdist hypothesis ipython pandas polars scikit-learn statsmodels
cp -r "$root/tests" "$root/book" "$root/pyproject.toml" .
venv/bin/python -V
venv/bin/python -m pytest -q -n auto --maxprocesses 4 --dist loadscope \
    tests/symbolic tests/proof tests/model tests/derive tests/notes tests/numeric tests/test_*.py
