"""Hide all but 5 labels a class of scikit-learn's digits, and have the command fill them in."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
from sklearn.datasets import load_digits

out = Path("run")
out.mkdir(exist_ok=True)

table = load_digits(as_frame=True).frame
truth = table.pop("target")
table["digit"] = truth.groupby(truth).sample(5, random_state=0).astype("Int64")
table.to_csv(out / "digits.csv", index=False)

arguments = [out / "digits.csv", "--label", "digit", "--out", out]
subprocess.run([sys.executable, "-m", "dagefast.train", *arguments], check=True)

predictions = pd.read_csv(out / "predictions.csv")
is_right = (predictions.predicted_label == truth)[table.digit.isna()]
print(f"Accuracy on the {len(is_right):,} rows that had no label: {is_right.mean():.1%}")
