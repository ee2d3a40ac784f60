"""What runs beside the loop: each asks machines or reaches the outside, and changes the core only by operations."""
