"""Changes to programs. The shrinker, trigger inference and mutation all use these."""
