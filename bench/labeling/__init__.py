"""The labeling loop: a simulated user, and the page's waits."""
