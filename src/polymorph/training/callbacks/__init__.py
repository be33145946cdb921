"""What watches training, on any Trainer."""
