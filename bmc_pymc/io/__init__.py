"""Reading chains, and saving and loading results."""
