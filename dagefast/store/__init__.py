"""Fitted state on disk and in pickles. docs/reference/model-file.md gives the format."""
