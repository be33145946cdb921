"""`fit`: the stages of a run, and its folder."""
