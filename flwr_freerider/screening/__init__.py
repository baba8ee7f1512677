"""One round, with no Flower in it: what to send, how to read a reply, and what to pass on."""
