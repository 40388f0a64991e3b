"""What workers and commands both do with an agent's topics and their messages."""
