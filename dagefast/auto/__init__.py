"""AutoLabeler: a stacked ensemble of graph methods, supervised models and DAGE.

The modules, from the top down:

    estimator     scikit-learn's interface: the settings, `fit` and `update`
    fitted        what a fitted model can be asked, by way of findings, explain and audit
    targets, class_names, positive_only
                  the classes of a fit, and fits in which some have no label
    pipeline      one fit: prepare, solve, learn where that can help, stack and diagnose
    suggest       the rows to label next
    diagnose      applies the package `diagnostics` to one fit
    evaluate      the calibration, and the measures on held-out labels
    transduction  an ensemble's results on all rows
    state         what a fit keeps for `update`
    gate          whether learning a graph can change the result
    solve         the candidates' fits on one set of labels, and their stacking
    learn         PG-Learn's graph for each fold
    prepare       the work that needs no labels
    ensemble      the fitted ensemble, and its prediction
    full_graph, given_graph, dage_stage, user_stage
                  the stages that join the ensemble afterwards
    candidates    the base learners, and their registry
    stacking      logit scaling, and the stacking weights
    multi_view    the views of the rows, and their graphs
    row_map       the maps between rows, nodes and labels
    recipe        the tuned numbers
    prior_weights the candidates' weights before any label is held out

docs/methods/auto.md gives the formulas.
"""
