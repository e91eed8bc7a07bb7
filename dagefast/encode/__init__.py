"""What users bring, as numbers: frames and matrices to features, and labels to codes."""
