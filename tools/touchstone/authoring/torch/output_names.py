"""Names for the tensors that a torch model returns."""


def numbered(count: int) -> list[str]:
    """The default names for this many outputs."""
    return ["output"] if count == 1 else [f"output_{index}" for index in range(count)]
