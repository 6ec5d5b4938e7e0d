"""ResNet-18 and MiniLM with their real weights, against onnxruntime."""

import networkx as nx
import numpy as np
import pytest

import tilelang.graph


def downloaded(name, *args):
    for package in ("torch", "huggingface_hub"):
        pytest.importorskip(package)
    from tests.graph import published

    try:
        return getattr(published, name)(*args)
    except OSError as error:  # the hub's errors are of this kind
        pytest.skip(f"{name} cannot be downloaded: {error}")


def cosines(a, b):
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


def test_resnet18(tmp_path, reference):
    path = downloaded("resnet18", tmp_path)
    y, x = np.mgrid[:224, :224]
    image = np.stack([np.sin(x / 5), np.cos(y / 9) * np.sin(x / 5), np.sin((x + y) / 13)])[None].astype(np.float32)
    expected = reference(path, {"image": image})["logits"]
    fused, unfused = (tilelang.graph.run(path, image, checks="error", disable_passes=off) for off in ((), ["fuse"]))
    for report in (fused, unfused):
        assert report.outputs["logits"].argmax() == expected.argmax()
        assert cosines(report.outputs["logits"] - expected.mean(), expected - expected.mean()) > 0.9999
    assert fused.activation_bytes <= 0.7 * unfused.activation_bytes

    dag = fused.program.graph.dag
    assert sum(node.kind == "conv" for node in dag) == 20
    conversions = [node for node in dag if node.kind in ("layout", "fold", "transpose")]
    assert conversions and not any(
        earlier.kind == "conv" for node in conversions for earlier in nx.ancestors(dag, node)
    )


def test_minilm(reference):
    path = downloaded("minilm")
    ids = np.array([[101, 1996, 4937, 2938, 2006, 1996, 13523, 1012, 102], [101, 7592, 2088, 102, 0, 0, 0, 0, 0]])
    inputs = {"input_ids": ids, "attention_mask": (ids > 0).astype(np.int64), "token_type_ids": 0 * ids}
    states = tilelang.graph.compile(path, checks="error")(**inputs)
    assert cosines(states, reference(path, inputs)["last_hidden_state"]).min() > 0.9999
