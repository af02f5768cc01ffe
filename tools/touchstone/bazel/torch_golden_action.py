"""`golden_action` for a torch suite, whose source it runs again to get the modules."""

from collections.abc import Sequence

import torch

from touchstone.authoring import source
from touchstone.authoring.torch import seeding
from touchstone.bazel import golden_action, worker
from touchstone.goldens import torch_golden


def generate(arguments: Sequence[str]) -> None:
    args = golden_action.parse(arguments)
    source.set_roots(args.import_root)
    torch.manual_seed(0)  # As when the models were exported.
    suite = source.load(args.source)
    golden_action.generate(args, lambda draft: torch_golden.from_source(draft, suite[draft.name]))


def warm_up() -> None:
    """The first use of a dispatch mode imports much of torch."""
    with seeding.seeded(0):
        torch.nn.Linear(2, 2)


if __name__ == "__main__":
    worker.main(generate, warm_up)
