"""Files of many rows, for the commands: JSON Lines and CSV in, and outcomes out."""
