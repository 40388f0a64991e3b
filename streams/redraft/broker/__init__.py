"""All that redraft needs of a broker, behind one interface. `kafka/` is the real one."""
