"""Brings a tf.data pipeline's caches into the state of a later epoch, in a time that does not depend on its length."""

from __future__ import annotations

from typing import Any

from .. import hooks
from ..hooks import Around

_ELEMENTS = 256


def fill_their_starts(tensorflow: Any, repeats: bool) -> None:
    """The other elements are computed as before. With `repeats`, the first ones stand in for them."""

    def cache(real: Around, dataset: Any, filename: str = "", **keywords: object) -> Any:
        if filename or not tensorflow.executing_eagerly() or dataset.cardinality() < 1:
            return real(dataset, filename, **keywords)
        start = real(dataset.take(_ELEMENTS))
        for _ in start:
            pass
        return start.repeat().take(dataset.cardinality()) if repeats else start.concatenate(dataset.skip(_ELEMENTS))

    hooks.around(tensorflow.data.Dataset, "cache", cache)
