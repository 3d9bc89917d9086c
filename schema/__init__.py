"""The config, stored records, errors and names that all packages share."""
