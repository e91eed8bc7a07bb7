"""Reads the user's files and writes the results. Nothing here knows an estimator.

`formats.open_source` opens any supported file as a `source.Source`, which gives the rows to train
on, the rows to predict, or a table of labels. The modules:

    reading       opens the data and its files of labels, and merges them
    formats/      the table of formats, and one reader for each
    source        what a reader returns, and the rows that it gives for training
    table, arrays the two usual kinds of source
    options       what the user says about a file and its columns
    label_column  which cells are labels, and which spellings are one class
    keys          what tells a row from the others, wherever it moves
    joins         finds the rows that a second file names; `same_values` compares their cells
    label_files   which columns of a file of labels go into that join
    edges         a graph's edges, whose nodes go into it too
    predictions   the output as CSV or Parquet; in the former `escapes` defuses formulas
    run_folder    a run's files, which are replaced together or not at all

`column_names`, `dialects`, `image_paths`, `layout`, `limits` and `text_files` serve the readers.
"""
