"""A core that is told where things are, and the codes and prior that tell it."""
