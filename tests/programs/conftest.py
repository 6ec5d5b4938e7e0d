import pytest

import tilelang.npu


@pytest.fixture(autouse=True)
def seeded_device():
    import torch

    tilelang.npu.install()
    torch.manual_seed(0)
