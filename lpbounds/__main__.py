"""`python -m lpbounds`."""

from lpbounds.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
