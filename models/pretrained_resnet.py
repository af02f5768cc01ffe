"""microsoft/resnet-50, at 64x64."""

from transformers import AutoModelForImageClassification

from touchstone.authoring import Normal, Suite, data_path

suite = Suite()

suite.torch(
    "resnet50",
    lambda: AutoModelForImageClassification.from_pretrained(data_path("config.json").parent),
    {"pixel_values": Normal(shape=[1, 3, 64, 64])},
    outputs=["logits"],
    call=lambda model, pixel_values: model(pixel_values).logits,
)
