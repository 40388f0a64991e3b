"""What is stored on topics and in commits. No I/O. docs/topics.md describes it."""
