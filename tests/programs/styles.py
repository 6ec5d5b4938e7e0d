"""The `pass_configs` of each way to write a kernel, and a call that tolerates no hazard."""

import warnings

import tilelang
from tilelang import PassConfigKey

MANUAL = {}
PLANNED = {PassConfigKey.TL_ASCEND_MEMORY_PLANNING: True}
AUTO_SYNC = {PassConfigKey.TL_ASCEND_AUTO_SYNC: True}
AUTOMATIC = {
    PassConfigKey.TL_ASCEND_AUTO_SYNC: True,
    PassConfigKey.TL_ASCEND_MEMORY_PLANNING: True,
    PassConfigKey.TL_ASCEND_AUTO_CV_COMBINE: True,
    PassConfigKey.TL_ASCEND_AUTO_CV_SYNC: True,
}


def messages(kernel, severity):
    return [f"{finding.kind}: {finding.message}" for finding in kernel.findings if finding.severity == severity]


def run_quietly(kernel, *args):
    """Leaves the findings to be read from `kernel.findings`."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tilelang.KernelWarning)
        return kernel(*args)


def run_clean(kernel, *args):
    result = run_quietly(kernel, *args)
    hazards = messages(kernel, "hazard")
    assert not hazards, "\n".join(hazards)
    return result
