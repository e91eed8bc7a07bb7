"""How far a fit's labels can be trusted, and which rows to label next. See docs/trust.md.

calibration  logits as confidences that come true
accuracy     an estimate with an interval, the same for labels alone, and suspect labels
novelty      rows unlike any labeled class
clumps       near-duplicate rows, which suggest groups that were not given
giveaways    columns that give the label away
suggestions  the rows most worth a label
"""
