"""AutoLabeler: many methods give an opinion, and labels that they never saw weigh those.

The modules, from the top down:

    estimator    scikit-learn's interface
    next_rows    what to label next
    assessment   calibrated shares, and all that `trust` says about them
    blended      one fit: the committee on all rows or on a sample, and then the late voices
    crowd        a late voice: spreading over all rows, where the committee heard a sample
    network      another: DAGE's. `verdict` joins each to the blend
    committee    every candidate on all labels and on each fold, and their blend
    folds        which labels are held out together
    blend        weights for the opinions, from held-out labels
    priors       the classes' sizes, from the same labels
    candidates   who gives an opinion, and with what standing
    methods      spreading, Poisson learning, labels-only models and a mixture
    scene        the views of the rows and their graphs, which the candidates share
    views        ways to look at rows

docs/auto.md gives the reasons.
"""
