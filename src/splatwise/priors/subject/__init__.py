"""Finding the subject that the photos circle, and its mask in each of them."""
