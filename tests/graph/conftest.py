import numpy as np
import pytest

onnx = pytest.importorskip("onnx")


@pytest.fixture
def make_model():
    """From onnx's text. Each keyword is a weight: an array, or the shape of a random one."""

    def make(text, opset=17, **weights):
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}, "acme" : 1]> net {text}')
        rng = np.random.default_rng(0)
        for name, weight in weights.items():
            if isinstance(weight, tuple):
                weight = (rng.standard_normal(weight) / np.sqrt(np.prod(weight[1:]))).astype(np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(weight), name))
        return model

    return make


@pytest.fixture
def reference():
    runtime = pytest.importorskip("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3

    def run(model, inputs):
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
        session = runtime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
        return dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True))

    return run
