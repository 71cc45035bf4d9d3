"""Arrays in, arrays out: the networks, and what is done to a window before and after them."""
