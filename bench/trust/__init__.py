"""What AutoLabeler says about its own labels, beside the true classes."""
