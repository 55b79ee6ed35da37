"""Prints why the launcher in the arguments may not run, or nothing."""

import json
import os
import sys

from stallcheck_probe.guard import state, vetting


def main() -> None:
    state.attach(json.loads(os.environ["STALLCHECK_PROBE"]))
    try:
        vetting.Vetting(os.getcwd(), os.environ).command(sys.argv[1:])
    except vetting.Refusal as refusal:
        print(f"the launcher was not started. {refusal}")


if __name__ == "__main__":
    main()
