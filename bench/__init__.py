"""The benchmarks. From the checkout's root, `python -m bench --help` describes the command."""

import os

os.environ["DAGEFAST_STRICT"] = "1"  # a silent fallback would be timed in place of the kernel
