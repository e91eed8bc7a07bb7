"""How far a fit's labels can be trusted, and which rows to label next.

These modules take arrays and graphs, and know no estimator. docs/methods/diagnostics.md gives the
formulas.

    calibration       temperature scaling with uniform label noise
    accuracy          an estimate with an interval, and a comparison with labels alone
    class_report      each class's precision and recall
    certificate       a guarantee from an audit
    decision          a threshold for one class
    label_shift       the class priors of all rows, from out-of-fold confusion
    label_issues      given labels that look wrong
    novelty           rows unlike any labeled class
    outliers          rows that lie apart from the fitted ones
    drift             new rows that are, as a whole, unlike the training rows
    evidence          rows with nothing to go on
    leakage           columns from which the label can be read off
    near_duplicates   small clusters of nearly equal rows, which suggest groups that were not given
    active_learning   the rows most worth a label
"""
