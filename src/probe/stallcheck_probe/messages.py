"""The types of the messages in `src/protocol`, for annotations only. They are generated into `typings/`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stallcheck_messages import *  # noqa: F403
