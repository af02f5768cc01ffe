"""Runs a model on both engines, and judges what they give."""

import numpy as np
import onnxruntime as ort

from touchstone.runtimes.torch.interpreter import Interpreter

ort.set_default_logger_severity(4)


def on_onnxruntime(model, inputs, level=ort.GraphOptimizationLevel.ORT_ENABLE_ALL):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.graph_optimization_level = 1, level
    outputs = ort.InferenceSession(model.SerializeToString(), options).run(None, inputs)
    return {info.name: y for info, y in zip(model.graph.output, outputs, strict=True)}


def on_torch(model, inputs):
    return Interpreter(model).run(inputs)


def wrong_outputs(answer, outputs):
    """The names of those that the answer does not take for right."""

    def is_right(name):
        given, due, allowance = outputs[name], answer.expected[name], answer.allowances[name]
        if (given.dtype, given.shape) != (due.dtype, due.shape):
            return False
        rights = [due, *(() if allowance.alternatives is None else allowance.alternatives)]
        distance = np.abs(np.array(rights, float) - given).min(0)
        return (distance <= (0 if allowance.error is None else allowance.error)).all()

    return [name for name in answer.expected if not is_right(name)]
