"""Word's and Excel's files."""
