"""Prints what is to become of the launcher in the arguments: `Checked` in `src/launch/command.rs`."""

from __future__ import annotations

import json
import os
import sys

from stallcheck_probe.guard import launcher, vetting
from stallcheck_probe.guard.state import state


def main() -> None:
    state.attach(json.loads(os.environ["STALLCHECK_PROBE"]))
    given = launcher.Launcher(sys.argv[1:])
    checked: dict[str, object] = {"training_line": given.training_line()}
    try:
        checked["command"] = given.prepare()
    except vetting.Refusal as refusal:
        checked["refusal"] = str(refusal)
    print(json.dumps(checked))


if __name__ == "__main__":
    main()
