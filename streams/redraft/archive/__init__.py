"""The archive: each document, its requests and answers, and its ending, in a database."""
