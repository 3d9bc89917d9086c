"""Query runs, versions and lineage in ML Metadata."""
