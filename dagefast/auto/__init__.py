"""AutoLabeler: a stacked ensemble of graph methods, supervised models and DAGE.

    estimator     scikit-learn's interface, and all that a fitted model can be asked
    student       the same for the small network that `distill` returns
    distill       fits that network, to `synthetic` rows and on `student_inputs`
    explain       the labeled rows and the columns behind a label
    fit           one fit, from top to bottom
    diagnose      calibrates the stack, and measures it on the held-out labels
    learners      the base learners, one module for each kind, and their list
    problem       what a base learner is given
    weak_labels   guesses that are learned from, and never scored
    prepare       the work that needs no label: the sample, its views and their graphs
    stacking      what a base learner returns, and the stacker
    settings      a user's settings, and the tuned numbers

What a fit leaves is in `dagefast.model`. docs/methods/auto.md describes the method.
"""
