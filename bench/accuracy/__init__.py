"""AutoLabeler's accuracy beside its peers', and the derivation of its defaults."""
