"""Airflow 3 support: write a DAG file, and run one node per task. Airflow is never imported."""
