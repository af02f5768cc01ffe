"""A test double of PopART's binding: as strict about how it is called, with a few numpy kernels.

DOUBLE_FAULT makes it misbehave, so that tests can show that they would notice.
"""

import json
import os
import pickle
import sys
import types

import double_model
import double_refusals
import numpy as np
from double_debug import Context, closePoplarDebugInfo, initializePoplarDebugInfo  # noqa: F401

_FAULT = os.environ.get("DOUBLE_FAULT")
_MISSING = {"GatherND", "Hardmax", "NonZero"} | (set() if _FAULT == "has Xor" else {"Xor"})
_CONTEXTS_PER_OP = 20


class popart_exception(Exception):
    pass


class popart_runtime_error(popart_exception):
    pass


class OutOfMemoryException(popart_exception):
    pass


class poplibs_exception(Exception):
    pass


class poplar_exception(Exception):
    pass


def _require(condition, message="incompatible function arguments", error=TypeError):
    if not condition:
        raise error(message)


class AnchorReturnType:
    def __init__(self, anchorReturnTypeString):
        _require(anchorReturnTypeString.lower() in ("all", "final", "sum"))


class DataFlow:
    def __init__(self, batchesPerStep, anchorTensors):
        _require(batchesPerStep == 1 and type(anchorTensors) is dict and anchorTensors)
        _require(all(type(each) is AnchorReturnType for each in anchorTensors.values()))
        self.anchors = list(anchorTensors)


class SessionOptions:
    __slots__ = ("enableOutlining", "enableOutliningCopyCostPruning")

    def __init__(self):
        self.enableOutlining = self.enableOutliningCopyCostPruning = True


class _Device:
    def __init__(self, **description):
        self.description, self.detached = description, False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.detached = True


class DeviceManager:
    def createIpuModelDevice(self, options, /):
        _require(type(options) is dict)
        for key in options.keys() - {"numIPUs", "tilesPerIPU", "compileIPUCode", "ipuVersion"}:
            raise popart_exception(f"Invalid option {key}")
        return _Device(type="IpuModel", **options)

    def createCpuDevice(self):
        return _Device(type="Cpu")


class PyStepIO:
    def __init__(self, inputs, outputs):
        for name, array in {**inputs, **outputs}.items():
            _require(type(array) is np.ndarray)
            _require(array.flags.c_contiguous, f"{name} is not c-contiguous", popart_exception)
        self.inputs, self.outputs = inputs, outputs


class Builder:
    def __init__(self, modelProtoOrFilename=None, opsets=None):
        _require(modelProtoOrFilename is None)
        _require(opsets is None or {"ai.onnx", "ai.graphcore"} <= opsets.keys())
        self._model = double_model.Model(opsets["ai.onnx"] if opsets else 10, from_builder=True)
        self.aiOnnx = types.SimpleNamespace(conv=self._conv)

    def addInputTensor(self, dataType, shape, debugContext=""):
        _require(dataType == "FLOAT" and type(shape) is list)
        self._model.inputs[debugContext] = np.dtype("float32"), shape
        Context("popartbuilder", "variable", debugContext, tensorId=debugContext)
        return debugContext

    def addInitializedInputTensor(self, initVal, debugContext=""):
        _require(type(initVal) is np.ndarray and initVal.dtype != np.float64)
        self._model.initializers[debugContext] = initVal
        Context("popartbuilder", "variable", debugContext, tensorId=debugContext)
        return debugContext

    def _conv(
        self, args, dilations=(), group=1, kernel_shape=(), pads=(), strides=(), debugContext=""
    ):
        output = f"Conv:0/{len(self._model.nodes)}"
        context = Context("popartbuilder", "api", debugContext)
        attributes = {"pads": pads, "__debug_info_id": context.id}
        node = double_model.Node(debugContext, "Conv", args, [output], attributes)
        self._model.nodes.append(node)
        return output

    def addOutputTensor(self, outputName):
        _require(outputName in [node.outputs[0] for node in self._model.nodes])

    def getModelProto(self):
        return pickle.dumps(self._model)


class InferenceSession:
    def __init__(self, fnModel, dataFlow, deviceInfo, *, userOptions):
        _require(type(fnModel) in (str, bytes) and type(dataFlow) is DataFlow)
        _require(type(deviceInfo) is _Device and type(userOptions) is SessionOptions)
        model = pickle.loads(fnModel) if type(fnModel) is bytes else double_model.load(fnModel)
        self._model, self._anchors, self._device = model, dataFlow.anchors, deviceInfo
        self._prepared, self._contexts = False, []
        self._cycle = self  # Only a collection frees a session.
        if _FAULT == "keeps the session":
            sys.kept_session = self
        elif _FAULT == "tells its settings":
            settings = {**deviceInfo.description, "outlining": userOptions.enableOutlining}
            raise poplar_exception(json.dumps(settings))
        self._build()

    def _build(self):
        def refuse_unless(condition, message):
            _require(condition, message, popart_exception)

        model = self._model
        opset = model.opset
        refuse_unless(6 <= opset <= 11, f"Could not find domain and version ai.onnx {opset}")
        for name, (_, shape) in model.inputs.items():
            refuse_unless(None not in shape, f"{name} must be specified in InputShapeInfo")
            self._contexts.append(Context("popart", "tensor", tensorId=name))
            Context("onnx", "variable", valueInfoProto={"name": name})
        for name in model.initializers:
            Context("onnx", "variable", tensorProto={"name": name})
        for node in model.nodes:
            refuse_unless(node.operator not in _MISSING, f"No class for ai.onnx.{node.operator}:0")
            for message in double_refusals.when_built(node, model):
                raise popart_exception(message)
            name = "" if _FAULT == "forgets node names" else node.name
            read = Context("onnx", "op", name, node.attributes.pop("__debug_info_id", None))
            self._contexts.append(Context("popart", "op", name, read.id))
        known = {*model.inputs, *(name for node in model.nodes for name in node.outputs)}
        refuse_unless(known >= set(self._anchors), "an anchor is not in Ir Tensors")
        refuse_unless(model.nodes, "All operations were pruned, nothing to compute")

    def prepareDevice(self, loadEngine=True):
        _require(not self._device.detached, "the device is detached", poplar_exception)
        for node in self._model.nodes:
            for message in double_refusals.when_lowered(node):
                raise popart_exception(message)
        _require(_FAULT != "runs out of memory", "Out of memory on tile 0", OutOfMemoryException)
        if _FAULT == "aborts":
            os.abort()
        for name, tensor in self._on_device().items():
            message = f"{name}: {tensor.dtype} is not supported in Poplar"
            _require(tensor.dtype.itemsize < 8, message, popart_exception)
        for parent in self._contexts:
            for _ in range(_CONTEXTS_PER_OP if parent.fields["category"] == "op" else 0):
                Context("poplar", "computeSet", parent=parent.id)
        self._prepared = True

    def initAnchorArrays(self):
        tensors = self._compute(self._zeros())
        return {name: np.full_like(tensors[name], 99) for name in self._anchors}

    def run(self, stepio, debugName=""):
        def refuse_unless(condition, message):
            _require(condition, message, popart_runtime_error)

        _require(type(stepio) is PyStepIO)
        refuse_unless(self._prepared, "prepareDevice must be called before run")
        refuse_unless(not self._device.detached, "the device is detached")
        for name in stepio.inputs.keys() - self._model.inputs.keys():
            refuse_unless(False, f"there is no Tensor named {name}")
        fed = {}
        for name, wanted in self._zeros().items():
            refuse_unless(name in stepio.inputs, f"no {name} provided in PyStepIO's inputs")
            given = stepio.inputs[name]
            refuse_unless(given.size == wanted.size, "Unexpected number of input elements")
            refuse_unless(given.dtype == wanted.dtype, f"Type discrepancy for tensor {name}")
            fed[name] = given.reshape(wanted.shape)
        tensors = self._compute(fed)
        for name in self._anchors:
            stepio.outputs[name][...] = tensors[name] + (_FAULT == "adds one")

    def _on_device(self):
        """Every tensor but Pad's pads, which are read while the graph is built."""
        pads = {node.inputs[1] for node in self._model.nodes if node.operator == "Pad"}
        return {name: v for name, v in self._compute(self._zeros()).items() if name not in pads}

    def _zeros(self):
        return {name: np.zeros(shape, dtype) for name, (dtype, shape) in self._model.inputs.items()}

    def _compute(self, inputs):
        tensors = {**self._model.initializers, **inputs}
        for node in self._model.nodes:
            kernel = double_model.KERNELS[node.operator]
            result = kernel(*(tensors[name] for name in node.inputs), **node.attributes)
            tensors[node.outputs[0]] = np.asarray(result)
        return tensors
