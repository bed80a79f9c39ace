"""One module per kind of fault. Each is a pure function from facts to findings."""
