"""AutoLabeler: many methods give an opinion, and labels that they never saw weigh those.

The modules, from the top down:

    estimator    scikit-learn's interface
    committee    one fit: every candidate on all labels and on each fold, and then the blend
    network      DAGE's part in it
    folds        which labels are held out together
    blend        weights for the opinions, from held-out labels
    priors       the classes' sizes, from the same labels
    candidates   who gives an opinion, and with what standing
    methods      spreading, Poisson learning, labels-only models and a mixture
    scene        the views of the rows and their graphs, which the candidates share
    views        ways to look at rows

docs/auto.md gives the reasons.
"""
