"""The cases of our torch modules."""

from tools.layers import PatchEmbedding

from touchstone.authoring import Normal, Suite

suite = Suite()

suite.torch("patches", lambda: PatchEmbedding(4, 16), {"image": Normal(shape=[2, 3, 8, 8])})
