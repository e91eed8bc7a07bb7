"""``python -m dagefast``, the same as ``dagefast``."""

from dagefast.cli import main

if __name__ == "__main__":
    main()
