"""Values that a schema registry frames."""
