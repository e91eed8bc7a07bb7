"""PG-Learn: label spreading on a kNN graph whose bandwidths and k are learned.

Wu, Zhao and Akoglu, "A Quest for Structure: Jointly Learning the Graph Structure and
Semi-Supervised Classification" (CIKM 2018). It is written from the authors' slides for that paper,
which the comments call "the slides". The `search` draws configurations from `starts`, and each
`trial` descends from one of them on the `objective`.

docs/methods/pg-learn.md gives the mathematics and the reasons for the defaults.
"""
