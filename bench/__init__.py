"""Benchmarks. Run each from the checkout's root: docs/ has the commands beside their results."""

import os

os.environ["DAGEFAST_STRICT"] = "1"  # a silent fallback would be timed in place of the kernel
