"""ExampleGen and ImageIntake."""
