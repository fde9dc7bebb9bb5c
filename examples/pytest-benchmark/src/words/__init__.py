"""Two small things to measure."""
