"""Takes a suspect to its outcome: recognise, shrink, confirm and describe."""
