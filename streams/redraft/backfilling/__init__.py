"""`redraft backfill`: which documents it takes, what they would cost, and queueing them."""
