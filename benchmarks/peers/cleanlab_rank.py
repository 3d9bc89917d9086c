"""Rank each label vector of an .npz file as cleanlab's tutorials do, and save its two rankings."""

import sys
import time

import numpy as np
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import scale

METHODS = ("self_confidence", "normalized_margin")
INVERSE_PENALTY = 0.01

if __name__ == "__main__":
    arrays, rankings, start = np.load(sys.argv[1]), [], time.process_time()
    features = scale(arrays["features"].astype(np.float32))
    for labels in arrays["labels"]:
        model = LogisticRegression(C=INVERSE_PENALTY, max_iter=1000)
        probabilities = cross_val_predict(model, features, labels, cv=5, method="predict_proba")
        scores = [get_label_quality_scores(labels, probabilities, method=m) for m in METHODS]
        rankings.append(np.argsort(scores))
    np.savez(sys.argv[2], rankings=rankings, seconds=(time.process_time() - start) / len(rankings))
