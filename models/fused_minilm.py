"""MiniLM at 16 tokens, as onnxruntime's transformer optimiser writes it."""

import onnx
from onnxruntime.transformers import optimizer

from touchstone.authoring import Mask, Suite, Uniform, data_path

suite = Suite()


def fused(*, float16: bool) -> onnx.ModelProto:
    source = str(data_path("onnx/model.onnx"))
    optimised = optimizer.optimize_model(source, "bert", num_heads=12, hidden_size=384)
    if not optimised.is_fully_optimized():
        raise ValueError(f"the optimiser fused only {optimised.get_fused_operator_statistics()}")
    if float16:
        optimised.convert_float_to_float16(keep_io_types=False)
    optimised.topological_sort()
    model: onnx.ModelProto = optimised.model
    return model


for name, make in {
    "minilm_fused": lambda: fused(float16=False),
    "minilm_fused_float16": lambda: fused(float16=True),
}.items():
    suite.onnx(
        name,
        make,
        inputs={
            "input_ids": Uniform(0, 30522),
            "attention_mask": Mask(),
            "token_type_ids": Uniform(0, 2),
        },
        dims={"batch_size": 1, "sequence_length": 16},
    )
