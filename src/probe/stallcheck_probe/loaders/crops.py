"""Sees how much of each image's resolution a fetch uses: `Inspection::needed_short_side`."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import random
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from .. import frames, hooks
from ..hooks import Around

_PILLOW = os.path.join("PIL", "Image.py")
_TORCH = os.path.join("nn", "functional.py")
_VISION = os.path.join("torchvision", "io", "")
#: The functions whose calls and returns tell something.
NAMES = frozenset(("open", "draft", "resize", "interpolate", "decode_image", "decode_jpeg", "decode_png"))
_SHARP_CROPS = 0.9
_CROPS_DRAWN = 100
_MOST_IMAGES = 64


class Crops:
    def __init__(self) -> None:
        #: The width and height of the image that was opened last, until it is resized.
        self._opened: tuple[int, int] | None = None
        self._needed: list[float] = []
        self._images = 0
        self.is_opened_by_script = False

    def needed_short_side(self) -> int | None:
        """At which nine images in ten would not have to be enlarged."""
        needed = sorted(self._needed)
        return round(needed[math.ceil(_SHARP_CROPS * len(needed)) - 1]) if needed else None

    def note_call(self, frame: FrameType) -> None:
        code = frame.f_code
        given = frame.f_locals if code.co_filename.endswith((_PILLOW, _TORCH)) else {}
        if code.co_name == "resize" and code.co_filename.endswith(_PILLOW):
            left, top, right, bottom = given.get("box") or (0, 0, *given["self"].size)
            self._note_resize((right - left, bottom - top), given["size"], frame)
        elif code.co_name == "interpolate" and code.co_filename.endswith(_TORCH) and given["input"].dim() == 4:
            size = [given["size"]] * 2 if isinstance(given["size"], int) else given["size"]
            if size:
                self._note_resize(tuple(given["input"].shape)[:1:-1], size[::-1], frame)

    def note_return(self, frame: FrameType, result: Any) -> None:
        code = frame.f_code
        if code.co_name == "open" and code.co_filename.endswith(_PILLOW) and result is not None:
            self._opened = result.size
            self.is_opened_by_script |= bool(frame.f_back and frames.is_own_file(frame.f_back.f_code.co_filename))
        elif code.co_name == "draft" and self._opened:
            self._opened = getattr(frame.f_locals.get("self"), "size", self._opened)
        elif _VISION in code.co_filename and hasattr(result, "shape"):
            self._opened = (result.shape[-1], result.shape[-2])

    @contextlib.contextmanager
    def watching_opencv(self) -> Iterator[None]:
        """A profile hook is not shown the arguments of native functions."""

        def watched(name: str, real: Around, /, *args: Any, **kwargs: Any) -> object:
            result = real(*args, **kwargs)
            with contextlib.suppress(AttributeError, LookupError):
                if name == "resize":
                    source = args[0] if args else kwargs["src"]
                    self._note_resize(source.shape[1::-1], result.shape[1::-1], sys._getframe())
                else:
                    self._opened = result.shape[1::-1]
            return result

        with contextlib.ExitStack() as undo:
            for name in ("imread", "imdecode", "resize"):
                undo.enter_context(hooks.around(sys.modules.get("cv2"), name, functools.partial(watched, name)))
            yield

    def _note_resize(self, part: Any, size: Any, frame: FrameType | None) -> None:
        """Only an image's first resize counts, since it decides what the later ones get."""
        opened, self._opened = self._opened, None
        if not opened or not min(part) or self._images == _MOST_IMAGES:
            return
        self._images += 1
        while frame and not ("self" in frame.f_code.co_varnames and _crops_at_random(frame.f_locals.get("self"))):
            frame = frame.f_back
        # One batch has too few crops to show how small they get.
        parts = _random_crops(frame.f_locals["self"], self._images, *opened) if frame else [part]
        self._needed += [min(opened) * max(size[0] / width, size[1] / height) for width, height in parts]


def _crops_at_random(transform: object) -> bool:
    """torchvision, timm and Albumentations agree on these names."""
    ranges = (getattr(transform, name, None) for name in ("scale", "ratio"))
    return "Crop" in type(transform).__name__ and all(isinstance(each, (tuple, list)) for each in ranges)


def _random_crops(transform: Any, seed: int, width: int, height: int) -> list[tuple[float, float]]:
    generator, crops = random.Random(seed), []
    for _ in range(4 * _CROPS_DRAWN):
        area = width * height * generator.uniform(*transform.scale)
        aspect = math.exp(generator.uniform(*map(math.log, transform.ratio)))
        crops.append((math.sqrt(area * aspect), math.sqrt(area / aspect)))
    fitting = [crop for crop in crops if 0 < crop[0] <= width and crop[1] <= height]
    return fitting[:_CROPS_DRAWN] or [(min(width, height),) * 2]
