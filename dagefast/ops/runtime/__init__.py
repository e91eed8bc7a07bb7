"""What all kernels share: their dispatch, their devices and threads, and their self-test."""
