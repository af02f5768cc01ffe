"""What shrinking needs of a model, be it an ONNX graph or a torch program."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Protocol, Self

from touchstone.cases.case import Case
from touchstone.numerics.values import Tensor, Values

NAME = "repro"


@dataclasses.dataclass(frozen=True)
class NodeLabel:
    """A node of an ONNX graph or a torch program. One without a name goes by its first output."""

    op_type: str
    name: str
    module: str = dataclasses.field(default="", compare=False)

    def __str__(self) -> str:
        return f"{self.op_type} {self.name!r}" + f" in {self.module}" * bool(self.module)


class Piece(Protocol):
    """Some of a model's nodes, as a model of their own, with inputs."""

    @property
    def nodes(self) -> Sequence[NodeLabel]: ...

    def tensors(self) -> dict[str, Tensor]:
        """The piece's inputs and weights."""

    def with_tensors(self, tensors: Mapping[str, Tensor]) -> Self:
        """A copy with some inputs and weights replaced, perhaps in other shapes."""

    def renamed(self) -> Self:
        """A copy with none of the names or remarks that the model's author chose."""

    def draft(self, folder: Path) -> Case:
        """Writes its model into `folder`. Raises Refused if there can be none."""

    def complete(self, draft: Case) -> Case:
        """Adds the oracle's answer. Raises Refused."""


class Cuttable(Protocol):
    """A model with one input set. Its nodes are in the order in which they run."""

    @property
    def nodes(self) -> Sequence[NodeLabel]: ...

    @property
    def names(self) -> Collection[str]:
        """The names of the model's nodes and tensors."""

    def cut(self, indices: Collection[int]) -> Piece:
        """Those nodes, fed the right values in place of the others.

        Only what leaves the piece is an output, so a fusion inside it still applies. A value that
        cannot be fed, such as a sequence, brings along the node that makes it.
        """

    def cut_open(self, indices: Collection[int]) -> Piece:
        """As `cut`, but with all that those nodes make as outputs, so that none can be fused."""

    def outputs_after(self, indices: Collection[int], actual: Values) -> "Values | None":
        """The model's outputs if those nodes' piece gave `actual`, and all the rest were right.

        It is None if there is no telling, or if the rest cannot run on those values.
        """
