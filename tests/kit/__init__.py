"""What the tests share: small wheels, an index on loopback, and the command as a user runs it."""
