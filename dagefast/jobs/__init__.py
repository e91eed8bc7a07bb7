"""The commands as plain functions, which print nothing and need neither click nor rich.

    train      `train(TrainConfig(...))` reads the data, fits, and writes a run's folder
    predict    `predict(run, data, out)` labels new rows
    suggest    `suggest(run_or_data, n)` returns the rows to label next
    audit      `audit_rows(run, n)` draws rows to check; `certify(run, answers)` judges them
    config     the arguments of a run, and the estimator that they ask for
    callbacks  how a job reports its notes and progress
    inputs     the user's files or a public data set, read and encoded
    outputs    the columns that are added to the input's
    record     the schema of run.json

Bad input raises `InputError`, whose message names the command line's flags.
"""
