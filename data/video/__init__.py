"""Video files. `files`, `rows` and `sampling` can be imported without the `video` extra."""
