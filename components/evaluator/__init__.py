"""The Evaluator component, which scores the candidate model and applies the gate."""
