"""A model of the transformers library as a case: from the hub, and with inputs that fit it."""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
import transformers

from touchstone.authoring.hub import Name
from touchstone.authoring.suite import Suite
from touchstone.authoring.torch import exporters
from touchstone.cases.draws import Draw, Mask, Normal, Uniform
from touchstone.cases.errors import InputError
from touchstone.cases.golden import Note, NoteKind
from touchstone.cases.io import files

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
# With these keys a config would name code to fetch, or a file of weights in another format.
_UNSAFE = ("auto_map", "_implementation", "transformers_weights")
_SIDE, _SAMPLES, _FRAMES = 224, 4000, 32
# The first tokens are often special, such as padding.
_FIRST_TOKEN = 5
_FIXED = {"batch": 2, "tokens": 8, "decoder_tokens": 5}
# The usual code of a mixture of experts has a ragged product, for which ONNX has no operator.
EXPERTS = "batched_mm"


def suites_of(name: Name) -> Iterator[Suite]:
    """A suite of one case with open sizes; and for a model that does not export so, with fixed."""
    model = _load(name)
    processor = name.download_if_there("preprocessor_config.json")
    inputs = inputs_for(
        type(model), model.config, _side(files.read_json(processor)) if processor else None
    )
    note = Note(
        NoteKind.CHOSEN_INPUT, "its sizes are fixed, since it does not export with open ones"
    )
    for drawn, notes in ((inputs, []), (with_sizes(inputs, _FIXED), [note])):
        suite, case = Suite(), name.repository.rpartition("/")[2]
        suite.torch(case, lambda: model, drawn, call=caller(drawn), notes=notes)
        yield suite


def with_sizes(inputs: Mapping[str, Draw], sizes: Mapping[str, int]) -> dict[str, Draw]:
    """The inputs with those dimensions fixed."""
    return {
        name: dataclasses.replace(x, shape=[sizes.get(str(n), n) for n in x.shape or ()])
        for name, x in inputs.items()
    }


def inputs_for(model: Any, config: Any, side: int | None = None) -> dict[str, Draw]:
    """How to draw what a class of model needs. Sizes are left open where that is cheap.

    Args:
        side: Of an image, in place of the size that the model was built for.
    """
    parameters = inspect.signature(model.forward).parameters
    main = model.main_input_name
    wanted = {main} if isinstance(main, str) else {*main}
    if hasattr(config, "text_config") and hasattr(config, "vision_config"):
        wanted |= {"input_ids", "pixel_values"}
    drawn: dict[str, Draw] = {}
    for name in (each for each in parameters if each in wanted):
        drawn[name] = _draw(name, config, side)
    if not drawn:
        raise InputError(f"there is no telling what {model.__name__} takes")
    if "input_ids" in drawn and "attention_mask" in parameters:
        drawn["attention_mask"] = Mask(shape=["batch", "tokens"], dtype=np.int64)
    if config.is_encoder_decoder and "decoder_input_ids" in parameters:
        batch = (next(iter(drawn.values())).shape or ["batch"])[0]
        drawn["decoder_input_ids"] = _tokens(
            config.get_text_config(decoder=True), batch, "decoder_tokens"
        )
    return drawn


def caller(inputs: Mapping[str, Draw]) -> Any:
    """For `Suite.torch`: calls a model by those names and with no cache, and gives its tensors."""

    def call(model: Any, *tensors: torch.Tensor) -> dict[str, torch.Tensor]:
        has_cache = "use_cache" in inspect.signature(model.forward).parameters
        results = model(
            **dict(zip(inputs, tensors, strict=True)), **({"use_cache": False} if has_cache else {})
        )
        return {name: y for name, y in results.items() if torch.is_tensor(y)}

    return call


def _draw(name: str, config: Any, side: int | None) -> Draw:
    mels = getattr(config, "num_mel_bins", None)
    match name:
        case "input_ids":
            return _tokens(config.get_text_config(), "batch", "tokens")
        case "pixel_values":
            return _image(
                getattr(config, "vision_config", getattr(config, "encoder", config)), side
            )
        case "input_values":
            return Normal(shape=["batch", *((config.max_length, mels) if mels else [_SAMPLES])])
        case "input_features" if mels:  # Whisper takes 30 seconds, and no less.
            frames = 2 * config.max_source_positions
            return Normal(shape=["batch" if frames <= _SAMPLES / 10 else 1, mels, frames])
        case "input_features":
            width = (
                getattr(config, "input_feat_per_channel", None)
                or config.feature_projection_input_dim
            )
            return Normal(shape=["batch", _FRAMES, width])
    raise InputError(f"Touchstone cannot draw {name}; write a source with suite.torch")


def _tokens(config: Any, *shape: int | str) -> Draw:
    return Uniform(_FIRST_TOKEN, config.vocab_size, shape=shape, dtype=np.int64)


def _image(config: Any, side: int | None) -> Draw:
    size = side or getattr(config, "image_size", None) or _SIDE
    sides = [size, size] if isinstance(size, int) else list(size)
    frames = [config.num_frames] if hasattr(config, "num_frames") else []
    return Normal(shape=["batch", *frames, getattr(config, "num_channels", 3), *sides])


def _side(processor: Mapping[str, Any]) -> int | None:
    """The size to which a model's images are cropped or scaled, if that is a fixed one."""
    size = processor.get("crop_size") or processor.get("size")
    size = size.get("height") if isinstance(size, Mapping) else size
    return size if isinstance(size, int) else None


def _load(name: Name) -> Any:
    config_file = name.download("config.json")
    with files.blame(name.text, KeyError, AttributeError, TypeError):
        settings = _without_code(files.read_json(config_file))
        if settings.get("model_type") not in transformers.CONFIG_MAPPING:
            raise InputError(
                "transformers does not know it, and a repository's own code is never run"
            )
        if "quantization_config" in settings:
            raise InputError(
                "it is quantised; check the model that it was made from, or its ONNX file"
            )
    if not name.download_if_there(_WEIGHTS):
        if not (index := name.download_if_there(_INDEX)):
            raise InputError(
                f"{name.text}: no {_WEIGHTS} can be fetched, and other weights are pickles"
            )
        for shard in sorted({*files.read_json(index)["weight_map"].values()}):
            if not shard.endswith(".safetensors"):
                raise InputError(f"{name.text}: its index names {shard!r}, which may be a pickle")
            name.download(shard)
    with files.blame(name.text, Exception), exporters.quiet():
        config = transformers.CONFIG_MAPPING[settings["model_type"]].from_dict(settings)
        kind: Any = getattr(transformers, (config.architectures or [""])[0] or "-", None)
        is_model = isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)
        load = kind.from_pretrained if is_model else transformers.AutoModel.from_pretrained
        return load(
            config_file.parent,
            config=config,
            dtype=torch.float32,
            experts_implementation=EXPERTS,
            use_safetensors=True,
            trust_remote_code=False,
        )


def _without_code(settings: Any) -> Any:
    if not isinstance(settings, dict):
        return settings
    safe = (key for key in settings if not any(word in key for word in _UNSAFE))
    return {key: _without_code(settings[key]) for key in safe}
