"""What earlier releases recorded: their default options, result keys and tolerances."""
