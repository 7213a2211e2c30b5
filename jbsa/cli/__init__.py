"""The `jbsa` command. JAX is imported only after the arguments are parsed."""

import sys
from collections.abc import Sequence

from jbsa.cli.arguments import parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    options = parser().parse_args(argv)
    try:
        from jbsa.cli import commands

        return commands.run(options)
    except (ValueError, OSError, ImportError) as error:
        print(f"jbsa: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
