"""Run CleanVision's default audit on all cores, without its report."""

import os
import sys

from cleanvision import Imagelab

if __name__ == "__main__":
    lab = Imagelab(data_path=sys.argv[1])
    lab.find_issues(n_jobs=len(os.sched_getaffinity(0)), verbose=False)
    print(lab.issue_summary)
