"""What a backend's options mean to Inductor, for the runtime and for a repro's script."""

from collections.abc import Mapping
from typing import Any

from touchstone.runtimes import options

# The stages of `torch.compile`. Each adds to the one before: tracing, decomposing, generating code.
LEVELS = ("aot_eager", "aot_eager_decomp_partition", "inductor")
# For each pass, the setting of `torch._inductor.config` that leaves it out.
PASSES: Mapping[str, Mapping[str, Any]] = {
    "pattern_matcher": {"pattern_matcher": False},
    "constant_folding": {"joint_graph_constant_folding": False},
    "layout_optimization": {"layout_optimization": False},
    "inplace_buffers": {"inplace_buffers": False},
    "buffer_reuse": {"allow_buffer_reuse": False},
    "fusion": {"max_fusion_size": 1},
    "vectorization": {"cpp.simdlen": 1},
}


def of(given: Mapping[str, Any]) -> tuple[dict[str, Any], int]:
    """The keywords for `torch.compile`, and the number of threads."""
    chosen = options.read(
        given, stage=(*LEVELS[::-1], "eager"), disabled_passes=[], config={}, threads=1
    )
    config = dict(chosen["config"])
    for name in chosen["disabled_passes"]:
        config |= PASSES[options.read({"pass": name}, **{"pass": tuple(PASSES)})["pass"]]
    # Without `fullgraph`, what does not compile would run on eager kernels, and pass.
    keywords = {"backend": chosen["stage"], "fullgraph": True}
    if config and chosen["stage"] == "inductor":
        keywords["options"] = config
    return keywords, chosen["threads"]
