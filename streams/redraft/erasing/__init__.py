"""`redraft erase`: removes every copy of some documents that redraft controls."""
