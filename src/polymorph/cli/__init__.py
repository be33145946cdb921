"""The command line: parsing and printing. Nothing here imports torch until a command runs."""
