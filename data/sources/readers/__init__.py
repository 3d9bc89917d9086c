"""One reader per dataset format. `discovery.READERS` lists them in order of precedence."""
