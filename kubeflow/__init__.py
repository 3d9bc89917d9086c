"""Kubeflow Pipelines (KFP) support: compile, submit, and run one node per pod."""
