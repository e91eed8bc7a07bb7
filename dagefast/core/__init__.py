"""Labels, folds, class priors and the resources of a fit, as all methods share them.

sampling    a subsample of the rows, with enough labels of each class
folds       cross-validation folds, and out-of-fold prediction
priors      class priors, and Sinkhorn balancing
labeled     the labeled set, as tensors
labels      a user's labels, groups and priors as codes
guarantee   what an audit is asked to show
parallel    independent tasks on threads
context     the workers, deadline, progress callback and cluster of a fit
resources   what the estimators' common arguments stand for
"""
