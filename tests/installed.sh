#!/usr/bin/env bash
# Installs a wheel, an sdist or a git URL into an empty environment, and uses it outside the checkout as a newcomer would.
set -euo pipefail
package=$([ -e "$1" ] && realpath "$1" || echo "$1")
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
unset PYTHONPATH
"${PYTHON:-python3}" -m venv env
env/bin/python -m pip install -q "$package"

cat > hypot.py <<'KERNEL'
import numpy as np

import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[-1])
def hypot(N=5000):
    @T.prim_func
    def main(A: T.Tensor((N,), "float32"), B: T.Tensor((N,), "float32"), C: T.Tensor((N,), "float32")):
        for i in T.Parallel(N):
            C[i] = T.sqrt(A[i] * A[i] + B[i] * B[i])

    return main


if __name__ == "__main__":
    assert (hypot()(np.full(5000, 3, np.float32), np.full(5000, 4, np.float32)) == 5).all()
KERNEL

env/bin/tilelang --version
env/bin/python hypot.py
env/bin/tilelang run hypot.py
env/bin/tilelang profile hypot.py --html page.html >/dev/null
test -s page.html
ls env/lib/python*/site-packages/{tilelang,compiler,backend_sim,isa_spec}/py.typed >/dev/null
ls env/lib/python*/site-packages/tilelang_aicore-*.dist-info/licenses/LICENSE >/dev/null
test ! -e env/lib/python*/site-packages/samples
echo "$1 installs and runs"
