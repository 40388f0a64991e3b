"""The review queue on topics: its log, and a reviewer's desk."""
