"""How far a fit's labels can be trusted, and which rows to label next.

These modules take arrays and graphs, and know no estimator. docs/methods/diagnostics.md gives the
formulas.
"""
