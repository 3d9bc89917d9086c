"""Run the DAG: locally, in a notebook, or one node at a time."""
