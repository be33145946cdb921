"""Settings, presets, and the architecture that a model file records."""
