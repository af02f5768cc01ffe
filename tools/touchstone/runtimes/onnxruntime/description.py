"""onnxruntime, as the harness and `explain` know it."""

from touchstone.numerics.floats import Precision
from touchstone.runtimes.description import Description, Loss, Optimizer, Options, Script
from touchstone.runtimes.onnxruntime import settings

_RUN = """\
names = [x.name for x in session.get_inputs() + session.get_overridable_initializers()]
outputs = session.run(None, dict(zip(names, inputs)))
"""
# The optimisations that lose precision by design. The sources are the comments in
# onnxruntime_session_options_config_keys.h, and in each pass's header.
_LOSSES = (
    Loss(
        "Two pairs of quantisers in a row become one, on another grid.",
        {"session_config": {"session.disable_double_qdq_remover": "1"}},
    ),
    Loss(
        "A product with dequantised blocks of weights rounds its other operand to 8 bits.",
        {"session_config": {"session.qdq_matmulnbits_accuracy_level": "1"}},
    ),
    Loss(
        "The float weights and bias of a layer between quantisers are quantised too.",
        {"disabled_optimizers": ["WeightBiasQuantization"]},
    ),
    Loss(
        "The result depends on the CPU: on x86-64 with AVX2 but no VNNI, the quick product of "
        "uint8 and int8 saturates, unless the model was quantised with reduce_range=True.",
        {"session_config": {"session.x64quantprecision": "1"}},
    ),
)


def _script(options: Options) -> str:
    providers: list[object] = [*settings.providers_of(options)]
    if options.get("provider_options"):
        providers = [(name, settings.options_for(str(name), options)) for name in providers]
    lines = ['getattr(ort, "preload_dlls", lambda: None)()'] if settings.needs_cuda(options) else []
    lines += ["options = ort.SessionOptions()", "options.intra_op_num_threads = 1"]
    if level := options.get("optimization_level"):
        lines.append(_set_level(level))
    lines += [f"options.{k} = {v!r}" for k, v in options.get("session_options", {}).items()]
    lines += _set_config(options.get("session_config", {}))
    disabled = options.get("disabled_optimizers")
    more = f", disabled_optimizers={disabled!r}" if disabled else ""
    lines.append(f"session = ort.InferenceSession(path, options, {providers!r}{more})")
    return "\n".join([*lines, _RUN])


def _spell(workaround: Options) -> str:
    if passes := workaround.get("disabled_optimizers"):
        return f"InferenceSession(..., disabled_optimizers={passes!r})"
    if config := workaround.get("session_config"):
        return "; ".join(_set_config(config))
    return _set_level(workaround["optimization_level"])


def _set_config(config: Options) -> list[str]:
    return [f"options.add_session_config_entry({k!r}, {v!r})" for k, v in config.items()]


def _set_level(level: str) -> str:
    name = "DISABLE_ALL" if level == "disable" else f"ENABLE_{str(level).upper()}"
    return f"options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_{name}"


DESCRIPTION = Description(
    module="touchstone.runtimes.onnxruntime.main",
    library="onnxruntime",
    install="pip install onnxruntime, or the build of it that you ship",
    packages=("onnxruntime",),
    implied_precision=lambda options: Precision.TF32 if settings.uses_tf32(options) else None,
    optimizer=Optimizer(
        off={"optimization_level": "disable"},
        level_option="optimization_level",
        levels=("basic", "extended", "layout", "all"),
        passes_option="disabled_optimizers",
        list_passes={"list_optimizers": True},
        # To turn these off often cures a fusion's fault, only because its pattern no longer forms.
        spare=("Eliminat|^Constant|Fp16|RuleBasedTransformer", "RuleBasedTransformer"),
        spell=_spell,
        list_applied={"list_optimizers": "applied"},
        stage=r"L\d$|_CPUExecutionProvider$",
        losses=_LOSSES,
    ),
    script=Script(
        _script,
        imports=("onnxruntime as ort",),
        env={"ORT_DISABLE_TELEMETRY": "1"},
        error_mark="[ONNXRuntimeError]",
    ),
)
