"""Benchmarks. Run each from the checkout's root: docs/benchmarks.md has the commands."""

import os

os.environ["DAGEFAST_STRICT"] = "1"  # a silent fallback would be timed in place of the kernel
