"""What comes after training: compare runs, redraw their figures, hand them on, run them again."""
