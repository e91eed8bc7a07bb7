"""PG-Learn: label spreading on a kNN graph whose bandwidths and k are learned.

Wu, Zhao and Akoglu, "A Quest for Structure: Jointly Learning the Graph Structure and
Semi-Supervised Classification" (2018). The modules, from the top down:

    estimator   scikit-learn's interface
    learn       one fit: merge copies, search on a sample, then label every row
    search      successive halving over configurations, in `rounds` here or on a `cluster`
    proposals   the configurations: k, a view of the rows, and a start from `starts`
    descent     gradient steps on one configuration's bandwidths
    holdout     which labels seed and which validate; `losses` scores the latter
    labeling    the final propagation; `model` predicts new rows from it
    graph       bandwidths to edge weights, between exact or approximate `neighbours`
    recipes     every setting

docs/pg-learn.md gives the mathematics and the reasons for the defaults.
"""
