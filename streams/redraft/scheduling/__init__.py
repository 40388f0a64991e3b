"""Which fetched message runs next. No I/O."""
