"""`python -m odefleet` is the `odefleet` command."""

import sys

from odefleet import _parts


def main() -> int:
    try:
        for part in _parts.PARTS:
            _parts.load(part)
    except ImportError as error:
        if error.name not in _parts.PARTS:
            raise
        print(f"odefleet: {error}", file=sys.stderr)
        return 2
    from harness import cli

    return cli.main()


if __name__ == "__main__":
    sys.exit(main())
