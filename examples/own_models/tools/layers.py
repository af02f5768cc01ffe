"""A layer of our own, which knows nothing of Touchstone."""

import einops
from torch import Tensor, nn


class PatchEmbedding(nn.Module):
    def __init__(self, patch: int, width: int) -> None:
        super().__init__()
        self.patch = patch
        self.project = nn.Linear(3 * patch * patch, width)

    def forward(self, image: Tensor) -> Tensor:
        pattern = "b c (h p) (w q) -> b (h w) (c p q)"
        return self.project(einops.rearrange(image, pattern, p=self.patch, q=self.patch))
