"""`python -m mlemap` is the `mlemap` command."""

from mlemap.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
