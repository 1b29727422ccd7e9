"""`--like`: cuts models and cases into small programs, and finds the failures that they meet."""
