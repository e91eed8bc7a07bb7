"""Reads the user's files and writes the results. Nothing here knows an estimator.

A command starts in `reading`. That opens each file through `formats` as a `table.Source`, which
gives the rows to train on, the rows to predict, or a table of labels. Files of labels and of edges
find their rows in `joins`, by the rows' `keys`. `predictions` and `run_folder` write the results.
"""
