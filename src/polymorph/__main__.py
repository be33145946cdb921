"""`python -m polymorph` is the `polymorph` command."""

from polymorph.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
