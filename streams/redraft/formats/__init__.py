"""What is stored on topics and in commits. No I/O. docs/internals/formats.md describes it."""
