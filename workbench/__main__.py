"""Starting `wb`, which the small install has too, but cannot run."""

import sys

from workbench.libraries import MissingLibrary, needing_full_install


def main() -> None:
    """Run the command line, or say that it is not installed."""
    try:
        with needing_full_install("The command `wb`"):
            from workbench import cli
    except MissingLibrary as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    cli.main()


if __name__ == "__main__":
    main()
