"""What holds an agent back in one worker."""
