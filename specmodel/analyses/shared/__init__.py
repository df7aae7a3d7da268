"""How analyses are declared, and the options, steps and warnings that they share."""
