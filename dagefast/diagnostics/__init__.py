"""How far a fit's labels can be trusted, and which rows to label next.

These modules take arrays and graphs, and know no estimator. docs/methods/diagnostics.md gives the
formulas.

    calibration       temperature scaling with uniform label noise
    accuracy          an estimate with an interval, and a comparison with labels alone
    class_report      each class's precision and recall
    certificate       what an audit shows; `sequential_tests` finds the rows that it guarantees
    decision          a threshold for one class
    priors            the classes' proportions; `label_shift` is for labels picked by class
    shares            their intervals, from a fit or from an audit
    label_issues      given labels that look wrong
    novelty           rows unlike any labeled class
    outliers          rows that lie apart from the fitted ones
    drift             new rows that are, as a whole, unlike the training rows
    evidence          rows with nothing to go on
    leakage           columns from which the label can be read off
    near_duplicates   small clusters of nearly equal rows, which suggest groups that were not given
    active_learning   the rows most worth a label
"""
