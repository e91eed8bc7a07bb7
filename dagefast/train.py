"""``python -m dagefast.train``, the same as ``dagefast train``."""

from dagefast.cli.commands import train

if __name__ == "__main__":
    train()
